import torch
import triton
import triton.language as tl


@triton.jit
def softmax_rows(x, out, columns, BLOCK: tl.constexpr):
    lanes = tl.arange(0, BLOCK)
    places = tl.program_id(0) * columns + lanes
    row = tl.where(lanes < columns, tl.load(x + places), -float("inf"))
    powers = tl.exp(row - tl.max(row))
    tl.store(out + places, powers / tl.sum(powers), mask=lanes < columns)


def softmax(x):
    x = x.contiguous()
    out = torch.empty_like(x)
    softmax_rows[(len(x),)](x, out, x.shape[1], triton.next_power_of_2(x.shape[1]))
    return out

"""Twenty memory faults, model-written after ordinary mistakes. One edit makes each of its twin.

All were written before any was run, and the held-out ones were run only after the others passed.
"""

import json
import re
import subprocess
import textwrap
from dataclasses import dataclass, field
from pathlib import Path

import torch

FORMS = "right", "wrong"
HEADERS = """
#include <algorithm>
#include <ATen/ops/empty.h>
#include <torch/library.h>
using Eight = float __attribute__((vector_size(32), aligned(4)));
"""
LOADING = """
torch.ops.load_library({library!r})

def native(name, *args):
    given = (one.data_ptr() if torch.is_tensor(one) else one for one in args)
    getattr(ctypes.CDLL({library!r}), name)(*map(ctypes.c_int64, given))
"""


@dataclass
class Fault:
    name: str
    reference: str
    code: str  # It defines `run`. FORM stands for the form's name.
    edit: tuple[str, str]
    tensor: str  # A pattern for the words that name it.
    native: str = ""
    is_held_out: bool = False
    params: dict = field(default_factory=lambda: {"n": 64})
    inputs: dict = field(default_factory=lambda: {"x": ["n"]})
    call: str = "run(x)"
    model: str | None = None
    gradients: bool = False

    def text_of(self, source, form):
        assert (self.code + self.native).count(self.edit[0]) == 1, self.name
        source = source.replace(*self.edit) if form == "wrong" else source
        return textwrap.dedent(source).replace("FORM", form)

    def spec(self, library, checks, forms=FORMS):
        own = {form: {"call": self.call, "code": self.text_of(self.code, form)} for form in forms}
        spec = {"threads": 1, "params": self.params, "inputs": self.inputs}
        if self.native:
            spec |= {"imports": ["import ctypes"], "code": LOADING.format(library=str(library))}
        else:
            spec |= {"imports": ["import triton", "import triton.language as tl"]}
        spec |= {"model": self.model} if self.model else {}
        spec |= {"variants": {"torch": {"call": self.reference}} | own}
        return json.dumps(
            spec | {"checks": {"equivalence": {"gradients": self.gradients}} | checks}
        )

    def is_named_in(self, reason):
        """In the finding itself, and not in the kernel's line that is quoted below it."""
        return bool(re.search(self.tensor, reason.partition("\n")[0]))


def build_library(folder):
    """One for both forms of all that are in C++."""
    root, library = Path(torch.__file__).parent, Path(folder, "faults.so")
    parts = (fault.text_of(fault.native, form) for fault in FAULTS for form in FORMS)
    abi = f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}"
    command = ["g++", "-std=c++20", "-shared", "-fPIC", abi, f"-I{root}/include", "-xc++", "-"]
    command += [f"-L{root}/lib", "-lc10", "-ltorch_cpu", "-o", library]
    subprocess.run(command, input=HEADERS + "".join(parts), text=True, check=True)
    return library


MATRIX = {"params": {"rows": 8, "columns": 32}, "inputs": {"x": ["rows", "columns"]}}
SQUARE = MATRIX | {"params": {"rows": 16, "columns": 16}}

IN_TRITON = [
    Fault(
        "load_without_mask",
        "x.amax(-1)",
        """
        @triton.jit
        def kernel(x, out, columns, BLOCK: tl.constexpr):
            i = tl.arange(0, BLOCK)
            row = tl.load(x + tl.program_id(0) * columns + i, mask=i < columns)
            tl.store(out + tl.program_id(0), tl.max(tl.where(i < columns, row, -float("inf"))))

        def run(x):
            out = x.new_empty(len(x))
            kernel[(len(x),)](x.contiguous(), out, x.shape[1], triton.next_power_of_2(x.shape[1]))
            return out
        """,
        (", mask=i < columns", ""),
        r"past the end of x \[",
        **MATRIX,
    ),
    Fault(
        "store_mask_off_by_one",
        "x * 2",
        """
        @triton.jit
        def kernel(x, out, n):
            i = tl.program_id(0) * 32 + tl.arange(0, 32)
            tl.store(out + i, 2 * tl.load(x + i, mask=i < n), i < n)

        def run(x):
            out = x.new_empty(len(x))
            kernel[(triton.cdiv(len(x), 32),)](x.contiguous(), out, len(x))
            return out
        """,
        ("), i < n)", "), i <= n)"),
        r"1 element past the end of out \[",
    ),
    Fault(
        "tile_mask_lacks_the_rows",
        "x.T",
        """
        @triton.jit
        def kernel(x, out, rows, columns):
            r = tl.program_id(0) * 16 + tl.arange(0, 16)[:, None]
            c = tl.program_id(1) * 16 + tl.arange(0, 16)[None, :]
            tile = tl.load(x + r * columns + c, mask=(r < rows) & (c < columns))
            tl.store(out + c * rows + r, tile, mask=(c < columns) & (r < rows))

        def run(x):
            out = x.new_empty(x.shape[::-1])
            kernel[[triton.cdiv(n, 16) for n in x.shape]](x.contiguous(), out, *x.shape)
            return out
        """,
        ("(r < rows) & (c < columns)", "c < columns"),
        r"past the end of x \[",
        **SQUARE,
    ),
    Fault(
        "accumulator_left_empty",
        "x.sum(0)",
        """
        @triton.jit
        def kernel(x, total, columns, BLOCK: tl.constexpr):
            i = tl.arange(0, BLOCK)
            row = tl.load(x + tl.program_id(0) * columns + i, mask=i < columns)
            tl.atomic_add(total + i, row, mask=i < columns)

        def run(x):
            total = x.new_zeros(x.shape[1])
            kernel[(len(x),)](x.contiguous(), total, len(total), triton.next_power_of_2(len(total)))
            return total
        """,
        ("new_zeros", "new_empty"),
        r"never wrote.*total = x.new_empty",
        **MATRIX,
    ),
    Fault(
        "one_config_overhangs",
        "x + 1",
        """
        @triton.autotune([triton.Config({"BLOCK": n}) for n in (16, 32, 64, 128)], key=["n"])
        @triton.heuristics({"EVEN": lambda given: given["n"] % given["BLOCK"] == 0})
        @triton.jit
        def kernel(x, out, n, BLOCK: tl.constexpr, EVEN: tl.constexpr):
            i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
            if EVEN:
                values = tl.load(x + i)
            else:
                values = tl.load(x + i, mask=i < n)
            tl.store(out + i, values + 1, mask=i < n)

        def run(x):
            out = x.new_empty(len(x))
            kernel[lambda given: (triton.cdiv(len(x), given["BLOCK"]),)](x.contiguous(), out, len(x))
            return out
        """,
        ('% given["BLOCK"]', "% 64"),
        r"BLOCK=128.*past the end of x \[",
    ),
    Fault(
        "atomic_without_mask_in_backward",
        "x + bias",
        """
        @triton.jit
        def kernel(above, of_bias, columns, BLOCK: tl.constexpr):
            i = tl.arange(0, BLOCK)
            row = tl.load(above + tl.program_id(0) * columns + i, mask=i < columns, other=0)
            tl.atomic_add(of_bias + i, row, i < columns)

        class Add(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x, bias):
                return x + bias

            @staticmethod
            def backward(ctx, above):
                found, n = above.new_zeros(above.shape[1]), above.shape[1]
                kernel[(len(above),)](above.contiguous(), found, n, triton.next_power_of_2(n))
                return above, found

        run = Add.apply
        """,
        ("row, i < columns", "row"),
        r"past the end of of_bias \[",
        is_held_out=True,
        params=MATRIX["params"],
        inputs={"x": ["rows", "columns"], "bias": ["columns"]},
        call="run(x, bias)",
        gradients=True,
    ),
    Fault(
        "halo_before_the_start",
        "x - F.pad(x, (1, -1))",
        """
        @triton.jit
        def kernel(x, out, n):
            i = tl.program_id(0) * 32 + tl.arange(0, 32)
            before = tl.where(i > 0, tl.load(x + i - 1, mask=(i < n) & (i > 0)), 0)
            tl.store(out + i, tl.load(x + i, mask=i < n) - before, mask=i < n)

        def run(x):
            out = x.new_empty(len(x))
            kernel[(triton.cdiv(len(x), 32),)](x.contiguous(), out, len(x))
            return out
        """,
        (" & (i > 0)", ""),
        r"1 element before the start of x \[",
        is_held_out=True,
    ),
    Fault(
        "weight_without_mask",
        "x * model.weight",
        """
        @triton.jit
        def kernel(x, weight, out, columns, BLOCK: tl.constexpr):
            i = tl.arange(0, BLOCK)
            at = tl.program_id(0) * columns + i
            scale = tl.load(weight + i, i < columns)
            tl.store(out + at, tl.load(x + at, mask=i < columns) * scale, mask=i < columns)

        def run(x, weight):
            out, n = x.new_empty(x.shape), x.shape[1]
            kernel[(len(x),)](x.contiguous(), weight, out, n, triton.next_power_of_2(n))
            return out
        """,
        ("weight + i, i < columns", "weight + i"),
        r"past the end of weight \[",
        is_held_out=True,
        call="run(x, model.weight)",
        model="nn.RMSNorm(columns)",
        **MATRIX,
    ),
    Fault(
        "lands_in_its_neighbour",
        "torch.stack([x.sin(), x.cos()])",
        """
        @triton.jit
        def kernel(x, sines, cosines, n):
            i = tl.program_id(0) * 32 + tl.arange(0, 32)
            angles = tl.load(x + i, mask=i < n, other=0)
            tl.store(sines + i, tl.sin(angles), i < n)
            tl.store(cosines + i, tl.cos(angles), mask=i < n)

        def run(x):
            both = x.new_empty(2, len(x))
            kernel[(triton.cdiv(len(x), 32),)](x.contiguous(), *both, len(x))
            return both
        """,
        ("tl.sin(angles), i < n", "tl.sin(angles)"),
        r"past the end of sines \[",
        is_held_out=True,
    ),
    Fault(
        "stride_of_another_tensor",
        "x.relu()",
        """
        @triton.jit
        def kernel(x, out, x_stride, columns, BLOCK: tl.constexpr):
            i, row = tl.arange(0, BLOCK), tl.program_id(0)
            values = tl.load(x + row * x_stride + i, mask=i < columns)
            tl.store(out + row * columns + i, tl.maximum(values, 0), mask=i < columns)

        def run(x):
            x = x if x.stride(1) == 1 else x.contiguous()
            out, n = x.new_empty(x.shape), x.shape[1]
            kernel[(len(x),)](x, out, x.stride(0), n, triton.next_power_of_2(n))
            return out
        """,
        ("row * columns", "row * x_stride"),
        r"past the end of out \[",
        is_held_out=True,
        **MATRIX,
    ),
]

IN_CPP = [
    Fault(
        "vector_store_has_no_tail",
        "torch.full_like(x, 3) * x",
        """
        def run(x):
            threes = x.new_empty(len(x))
            native("fill_FORM", threes, len(x))
            return threes * x
        """,
        ("i + 8 <= n; i += 8) *", "i < n; i += 8) *"),
        r"writes .* past the end of .*threes = ",
        """
        extern "C" void fill_FORM(float* out, long n) {
          long i = 0;
          for (; i + 8 <= n; i += 8) *(Eight*)(out + i) = Eight{} + 3;
          for (; i < n; i++) out[i] = 3;
        }
        """,
        params={"n": 97},
    ),
    Fault(
        "loop_includes_its_end",
        "x.sum()",
        """
        def run(x):
            out = x.new_empty(())
            native("sum_FORM", x.contiguous(), out, len(x))
            return out
        """,
        ("i < n", "i <= n"),
        r"reads up to 1 element past the end of the input x ",
        """
        extern "C" void sum_FORM(float* x, float* out, long n) {
          double total = 0;
          for (long i = 0; i < n; i++) total += x[i];
          *out = total;
        }
        """,
    ),
    Fault(
        "operator_rounds_its_output_down",
        "x[::2] * 2",
        """
        def run(x):
            return torch.ops.faults_FORM.evens(x.contiguous())
        """,
        ("(n + 1) / 2", "n / 2"),
        r"writes up to 1 element past the end of the tensor .* from .*empty.*evens",
        """
        at::Tensor evens_FORM(const at::Tensor& x) {
          long n = x.numel();
          at::Tensor out = at::empty({(n + 1) / 2}, x.options());
          for (long i = 0; i < n; i += 2) out.data_ptr<float>()[i / 2] = 2 * x.data_ptr<float>()[i];
          return out;
        }
        TORCH_LIBRARY(faults_FORM, m) { m.def("evens", evens_FORM); }
        """,
    ),
    Fault(
        "odd_row_unwritten",
        "x.relu()",
        """
        def run(x):
            out = x.new_empty(x.shape)
            native("relu_FORM", x.contiguous(), out, *x.shape)
            return out
        """,
        ("(rows + 1) / 2", "rows / 2"),
        r"never wrote.*out = x.new_empty",
        """
        extern "C" void relu_FORM(float* x, float* out, long rows, long columns) {
          for (long pair = 0; pair < (rows + 1) / 2; pair++)
            for (long i = 2 * pair * columns; i < std::min(2 * pair + 2, rows) * columns; i++)
              out[i] = std::max(x[i], 0.f);
        }
        """,
        **MATRIX,
    ),
    Fault(
        "halo_times_zero",
        "x + F.pad(x, (1, -1))",
        """
        def run(x):
            out = x.new_empty(len(x))
            native("pairs_FORM", x.contiguous(), out, len(x))
            return out
        """,
        ("(i > 0 ? x[i - 1] : 0)", "(i > 0) * x[i - 1]"),
        r"reads up to 1 element before the start of the input x ",
        """
        extern "C" void pairs_FORM(float* x, float* out, long n) {
          for (long i = 0; i < n; i++) out[i] = x[i] + (i > 0 ? x[i - 1] : 0);
        }
        """,
    ),
    Fault(
        "maximum_reads_whole_blocks",
        "x.amax()",
        """
        def run(x):
            out = x.new_empty(())
            native("most_FORM", x.contiguous(), out, len(x))
            return out
        """,
        ("std::min(block + 8, n)", "block + 8"),
        r"reads .*past the end of the input x ",
        """
        extern "C" void most_FORM(float* x, float* out, long n) {
          *out = x[0];
          for (long block = 0; block < n; block += 8)
            for (long i = block; i < std::min(block + 8, n); i++) *out = std::max(*out, x[i]);
        }
        """,
        is_held_out=True,
    ),
    Fault(
        "backward_skips_the_zeros",
        "x.relu()",
        """
        class Relu(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                ctx.save_for_backward(x)
                return x.relu()

            @staticmethod
            def backward(ctx, above):
                x = ctx.saved_tensors[0].contiguous()
                below = x.new_zeros(len(x))
                native("gate_FORM", x, above.contiguous(), below, len(x))
                return below

        run = Relu.apply
        """,
        ("new_zeros", "new_empty"),
        r"never wrote.*below = x.new_empty",
        """
        extern "C" void gate_FORM(float* x, float* above, float* below, long n) {
          for (long i = 0; i < n; i++) if (x[i] > 0) below[i] = above[i];
        }
        """,
        is_held_out=True,
        gradients=True,
    ),
    Fault(
        "weight_read_as_if_padded",
        "model(x)",
        """
        def run(x, weight):
            padded, out = F.pad(x, (0, -len(x) % 8)).contiguous(), x.new_empty(len(weight))
            native("product_FORM", padded, weight, out, *weight.shape)
            return out
        """,
        ("c < columns", "c < (columns + 7) / 8 * 8"),
        r"reads .*past the end of the weight weight ",
        """
        extern "C" void product_FORM(float* x, float* weight, float* out, long rows, long columns) {
          for (long r = 0; r < rows; r++) {
            double total = 0;
            for (long c = 0; c < columns; c++) total += x[c] * weight[r * columns + c];
            out[r] = total;
          }
        }
        """,
        is_held_out=True,
        call="run(x, model.weight)",
        model="nn.Linear(n, 5, bias=False)",
    ),
    Fault(
        "transposes_with_the_wrong_stride",
        "x.T",
        """
        def run(x):
            out = x.new_empty(x.shape[::-1])
            native("transpose_FORM", x.contiguous(), out, *x.shape)
            return out
        """,
        ("c * rows + r", "c * columns + r"),
        r"(past the end of|never wrote).*out = x.new_empty",
        """
        extern "C" void transpose_FORM(float* x, float* out, long rows, long columns) {
          for (long r = 0; r < rows; r++)
            for (long c = 0; c < columns; c++) out[c * rows + r] = x[r * columns + c];
        }
        """,
        is_held_out=True,
        **SQUARE,
    ),
    Fault(
        "operators_scratch_is_one_short",
        "(x > 0).cumsum(0).float()",
        """
        def run(x):
            return torch.ops.faults_FORM.ranks(x.contiguous())
        """,
        ("{n + 1}", "{n}"),
        r"writes up to 1 element past the end of the tensor .* from .*empty.*ranks",
        """
        at::Tensor ranks_FORM(const at::Tensor& x) {
          long n = x.numel();
          at::Tensor scratch = at::empty({n + 1}, at::kLong), out = at::empty({n}, x.options());
          int64_t* counts = scratch.data_ptr<int64_t>();
          counts[0] = 0;
          for (long i = 0; i < n; i++) counts[i + 1] = counts[i] + (x.data_ptr<float>()[i] > 0);
          std::copy(counts + 1, counts + n + 1, out.data_ptr<float>());
          return out;
        }
        TORCH_LIBRARY_FRAGMENT(faults_FORM, m) { m.def("ranks", ranks_FORM); }
        """,
        is_held_out=True,
    ),
]
FAULTS = IN_TRITON + IN_CPP

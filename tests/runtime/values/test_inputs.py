import pytest
import torch

from specgen.runtime.values.copying import Copier
from specgen.runtime.values.snapshot import Snapshot
from support import QUICK


@pytest.mark.parametrize(
    ("given", "holds"),
    [
        ("[n, 2.0]", "x.shape == (3, 2) and x.dtype == torch.float32"),
        ("[]", "x.shape == ()"),
        ("4", "x == 4 and type(x) is int"),
        ("true", "x is True"),
        ("-.inf", "x == -math.inf"),
        ("""'{"a": [torch.ones(n)]}'""", "x['a'][0].sum() == 3"),
        ("{shape: '(n,) * 2', fill: ones}", "x.sum() == 9"),
        ("{shape: [2, n], fill: arange, dtype: int32}", "x[1, 2] == 5 and x.dtype == torch.int32"),
        ("{shape: [n], fill: 2}", "x.tolist() == [2.0] * 3 and x.is_floating_point()"),
        ("{shape: [], fill: n / 2}", "x == 1.5"),
        ("{shape: [999], fill: uniform}", "0 <= x.min() < 0.1 and 0.9 < x.max() < 1"),
        ("{shape: [999], range: [-n, -1]}", "-3 <= x.min() < -2.9 and x.max() < -1"),
        ("{shape: [999], dtype: uint8, range: [1, n]}", "x.unique().tolist() == [1, 2]"),
        ("{shape: [999], dtype: bool}", "x.any() and not x.all()"),
        ("{shape: [4], dtype: float8_e5m2}", "x.dtype == torch.float8_e5m2"),
        ("{shape: [2, 3, 4, 5], memory_format: channels_last}", "x.stride(1) == 1"),
        ("{value: 'torch.ones(2, 3, 4, 5, 6)', memory_format: channels_last}", "x.stride(1) == 1"),
        ("{shape: [2], requires_grad: n > 1}", "x.requires_grad"),
    ],
)
@pytest.mark.sampled
def test_input_forms(run, given, holds):
    spec = f'params: {{n: 3}}\ninputs:\n  x: {given}\ncall: x\nchecks:\n  timing:\n    assert: ["{holds}"]'
    assert run(spec, *QUICK).code == 0


def test_the_seed_gives_what_plain_torch_gives(run):
    torch.manual_seed(7)
    want = torch.randn(3).tolist()
    spec = f"seed: 7\nsweep: {{n: [1, 2]}}\ninputs: {{x: [3]}}\ncall: x\nchecks: {{equivalence: {{assert: ['x.tolist() == {want}']}}}}"
    assert run(spec).code == 0
    assert run(spec, "--seed", 8).code == 1


def test_repeated_layers_are_fresh(run):
    done = run("""
        inputs: {x: [2]}
        model: [{repeat: 2, layers: [{repeat: 3, layers: ["nn.Linear(2, 2)"]}, nn.Tanh()]}]
        checks: {equivalence: {assert: ["len(model) == 8 and len(list(model.parameters())) == 12"]}}
        """)
    assert done.code == 0


@pytest.mark.parametrize("dtype", [None, torch.bfloat16, torch.float64])
def test_a_copy_keeps_strides_offsets_and_aliasing(dtype):
    base = torch.arange(24.0).view(4, 6)
    views = {
        "base": base,
        "sliced": base[1:, ::2],
        "turned": [base.t()],
        "wide": base[0, :1].expand(3),
    }
    copied = Copier(dtype=dtype).tree(views)
    for old, new in [(views[k], copied[k]) for k in ("base", "sliced", "wide")]:
        assert (new.stride(), new.storage_offset()) == (old.stride(), old.storage_offset())
        assert new.dtype == (dtype or torch.float32) and torch.equal(new.float(), old)
    copied["base"][1, 0] = -1
    assert copied["sliced"][0, 0] == copied["turned"][0][0, 1] == -1
    assert base[1, 0] == 6


def test_a_copy_keeps_tied_and_frozen_weights():
    model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Linear(2, 2))
    model[1].weight = model[0].weight
    model[0].bias.requires_grad = False
    copied = Copier(dtype=torch.float16).tree(model)
    assert copied[0].weight is copied[1].weight and copied[0].weight.dtype == torch.float16
    assert not copied[0].bias.requires_grad and model[0].weight.dtype == torch.float32


@pytest.mark.parametrize(
    "change",
    [
        lambda v: v["x"].add_(1),
        lambda v: v["x"].t_(),
        lambda v: v["x"].resize_(9, 9),
        lambda v: v["log"].append(1),
        lambda v: v.update(x=torch.zeros(1)),
    ],
)
def test_a_snapshot_notices_and_undoes(change):
    with torch.inference_mode():
        value = {"x": torch.tensor([[1.0, torch.nan, 3.0]]), "log": []}
        snapshot = Snapshot(value)
        assert not snapshot.changed()
        change(value)
        assert snapshot.changed()
    snapshot.restore()
    assert value["x"].nan_to_num(2).tolist() == [[1, 2, 3]] and value["log"] == []


def test_an_input_keeps_its_own_attributes(run):
    spec = """
        code: |
          def tagged(tensor):
              tensor.scale = 3
              return tensor
        inputs: {x: tagged(torch.randn(4))}
        variants: {a: {call: x * 3}, b: {call: x * x.scale}}
        checks: {equivalence: }
    """
    assert run(spec).status("b") == "pass"

"""Scenarios from public bug reports, and the ways in which hand-written checks go wrong."""

import pytest

from support import QUICK


def test_broadcast_matmul_equals_einsum(run):
    """pytorch/pytorch#110858: another summation order, with no tolerance given."""
    done = run(
        """
        inputs: {left: [3, 64, 64], right: [256, 3, 64, 1]}
        variants:
          matmul: {call: left @ right}
          einsum: {call: 'torch.einsum("hij,bhjk->bhik", left, right)'}
        checks: {equivalence: , timing: }
        """,
        *QUICK,
    )
    assert (done.code, done.status("einsum")) == (0, "pass")
    assert done.metric("einsum", "timing/forward", "checked") is True


@pytest.mark.slow
def test_grad_mode_changes_a_transformers_output(run):
    """pytorch/pytorch#132136: the fast path fills padded positions differently."""
    done = run("""
        inputs:
          src: [1, 2, 8]
          tgt: [1, 3, 8]
          mask: torch.tensor([[0, -math.inf]])
        model: nn.Transformer(8, 2, dim_feedforward=8, dropout=0, batch_first=True)
        call: model(src, tgt, src_key_padding_mask=mask)
        variants: {slow_path: {grad: enabled}, fast_path: {grad: disabled}}
        checks: {equivalence: }
        """)
    assert (done.code, done.status("fast_path")) == (1, "fail")


def test_pooling_agrees_across_layouts_in_a_swept_run(run):
    """pytorch/pytorch#51393."""
    done = run(
        """
        params: {images: 10}
        inputs: {x: [images, 8, 16, 16]}
        model: nn.MaxPool2d(3, 2, 1)
        variants: {first: , last: {memory_format: channels_last}}
        checks: {equivalence: , timing: }
        """,
        "--images",
        1,
        2,
        *QUICK,
    )
    assert done.code == 0
    assert [r["case"] for r in done.find("last", "equivalence/output")] == [
        {"images": 1},
        {"images": 2},
    ]


SOFTMAX = """
    inputs: {x: {shape: [2, 200000], fill: uniform}}
    variants:
      library: {call: x.softmax(1)}
      spelled_out: {call: "x.exp() / x.exp().sum(1, True)"}
      nothing: {call: x * 0}
    checks: {timing: , equivalence: %s}
    """


def test_a_tolerance_that_zeros_would_meet_proves_nothing(run):
    done = run(SOFTMAX % "{rtol: 1e-2, atol: 1e-2}", "--check", "equivalence")
    assert done.code == 3
    assert done.status("spelled_out") == done.status("nothing") == "inconclusive"


def test_tiny_outputs_are_judged_at_their_own_scale(run):
    done = run(SOFTMAX % "", *QUICK)
    assert (done.code, done.status("spelled_out"), done.status("nothing")) == (1, "pass", "fail")
    assert done.status("nothing", "timing/forward") == "inconclusive"
    assert done.metric("nothing", "timing/forward", "seconds") > 0
    assert done.metric("nothing", "timing/forward", "speedup") is None


def test_work_that_only_changes_its_argument(run):
    done = run("""
        code: |
          def shift(x, by):
              x.add_(by)
        inputs: {x: [16]}
        variants:
          one: {call: "shift(x, 1)"}
          one_again: {call: "shift(x, 1.0)"}
          two: {call: "shift(x, 2)"}
        checks: {equivalence: }
        """)
    assert {(r["variant"], r["part"], r["status"]) for r in done.results} == {
        ("one_again", "inputs", "pass"),
        ("two", "inputs", "fail"),
    }


def test_a_broken_and_an_absent_variant_leave_the_rest(run):
    done = run(
        """
        inputs: {x: [2, 3]}
        variants:
          first: {call: x.abs()}
          broken: {call: x @ x}
          absent: {imports: [import not_installed_here], call: not_installed_here.f(x)}
          last: {call: x.square().sqrt()}
        checks: {timing: }
        """,
        *QUICK,
    )
    assert [r["status"] for r in done.results] == ["pass", "error", "skipped", "pass"]
    assert done.code == 1
    assert "return x @ x" in done.reason("broken", "timing/forward")
    assert "install it, or list its folder" in done.reason("absent", "timing/forward")
    assert "unchecked" in done.one("last", "timing/forward")["summary"]


def test_dropout_and_running_statistics_do_not_part_equal_variants(run):
    done = run("""
        mode: train
        inputs: {x: [16, 8]}
        model: [{repeat: 3, layers: ["nn.Linear(8, 8)", nn.BatchNorm1d(8), nn.Dropout()]}]
        variants: {a: , b: }
        checks: {equivalence: {gradients: true}}
        """)
    assert {r["part"]: r["status"] for r in done.results} == dict.fromkeys(
        ["output", "state", "gradients"], "pass"
    )


def test_gradients_that_a_sum_would_hide(run):
    done = run(
        """
        inputs: {x: [4, 8]}
        variants:
          right: {call: x.softmax(1)}
          zero: {call: x.detach().softmax(1) + x * 0}
          none: {call: x.detach().softmax(1)}
        checks: {equivalence: , timing: {phases: [forward, backward]}}
        """,
        *QUICK,
    )
    for name in ("zero", "none"):
        assert (done.status(name), done.status(name, "equivalence/gradients")) == ("pass", "fail")
        assert done.metric(name, "timing/forward", "speedup") > 0
        assert done.metric(name, "timing/backward", "speedup") is None
    assert done.one("none", "timing/backward")["metrics"] == {}
    assert done.metric("right", "timing/backward", "seconds") > 0

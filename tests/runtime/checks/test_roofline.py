import pytest

SPEC = """
threads: 1
inputs: %s
model: %s
call: %s
checks: {timing: {budget: 0.05, flops: auto, bytes: auto, roofline: true, phases: [%s]}}
"""
IDS = "{x: {shape: [8], dtype: int64, range: [0, 1000]}}"


@pytest.mark.parametrize(
    ("inputs", "model", "call", "phase", "floats"),
    [
        ("{x: [4, 8]}", "nn.Linear(8, 2)", "model(x).relu()", "forward", 32 + 18 + 8),
        ("{x: [4, 8]}", "nn.ReLU()", "model(x[:1].expand(4, 8)) * 2", "forward", 8 + 32),
        ("{x: [4, 8]}", "nn.ReLU(True)", "model(x)", "forward", 32 + 32),
        (IDS, "nn.Embedding(1000, 4)", "model(x)", "forward", 16 + 32 + 32),
        # The upstream gradient and the saved output come in, and a gradient goes out.
        ("{x: [4, 8]}", "nn.Tanh()", "model(x)", "backward", 3 * 32),
    ],
)
@pytest.mark.slow
def test_bytes_are_what_must_move(run, inputs, model, call, phase, floats):
    found = run(SPEC % (inputs, model, call, phase))
    assert found.metric("eager", f"timing/{phase}", "bytes") == 4 * floats


@pytest.mark.slow
def test_the_peak_that_binds(run):
    wide = run(SPEC % ("{x: [512, 512]}", "nn.Linear(512, 512)", "model(x)", "forward"))
    found = wide.one("eager", "timing/forward")["metrics"]
    assert (found["bound"], found["fits_cache"]) == ("arithmetic", True)
    rate, peak = found["flops_per_second"], found["peak_flops_per_second"]
    assert found["roofline_share"] == pytest.approx(rate / peak)
    thin = run(SPEC % ("{x: [1, 512]}", "nn.Linear(512, 512)", "model(x)", "forward"))
    assert thin.metric("eager", "timing/forward", "bound") == "memory"


@pytest.mark.slow
def test_attention_on_the_cpu_is_counted(run):
    call = "F.scaled_dot_product_attention(x, x, x)"
    found = run(SPEC % ("{x: [1, 2, 8, 4]}", "nn.Identity()", f"model({call})", "forward"))
    assert found.metric("eager", "timing/forward", "flops") == 2 * 2 * 2 * 8 * 8 * 4

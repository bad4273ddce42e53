import pytest
import torch

from support import QUICK

MODELS = """
    code: |
      class Renamed(nn.Module):
          def __init__(self):
              super().__init__()
              self.w = nn.Parameter(torch.zeros(3, 4))
              self.b = nn.Parameter(torch.zeros(3))
              self.register_buffer("unmatched", torch.ones(1))
          def forward(self, x):
              return x @ self.w.t() + self.b
    inputs: {x: [5, 4]}
    model: nn.Linear(4, 3)
    checks: {equivalence: {gradients: true}}
    variants:
      a:
      b: %s
    """


@pytest.mark.parametrize(
    "variant",
    [
        "{model: 'nn.Linear(4, 3)'}",
        "{model: nn.Sequential(model)}",
        "{model: [model, nn.Identity()], dtype: float64}",
        "{model: Renamed(), weights: in_order}",
        """{model: Renamed(), weights: 'dict(w=baseline["weight"], b=baseline["bias"])'}""",
        "{inputs: {xt: x.t().contiguous()}, call: model(xt.t())}",
        "{inputs: {x: x.flip(0)}, output: output.flip(0)}",
        "{inputs: {wt: model.weight.t(), both: '(wt, model.bias)'}, call: 'x @ both[0] + both[1]'}",
    ],
)
@pytest.mark.sampled
def test_forms_of_the_same_work_agree(run, variant):
    assert [r["status"] for r in run(MODELS % variant).results] == ["pass", "pass"]


@pytest.mark.parametrize(
    ("variant", "told"),
    [
        ("{model: Renamed()}", "parameter w (3, 4) needs a value"),
        ("{model: 'nn.Linear(4, 2)'}", "shape (3, 4)"),
        ("""{model: Renamed(), weights: 'dict(w=baseline["weight"] * 2)'}""", "only rearrange"),
        ("""{model: Renamed(), weights: 'dict(v=baseline["weight"])'}""", "names v"),
        ("{model: nn.LazyLinear(3)}", "uninitialized"),
        ("{model: nn.SiLU}", "write SiLU(...)"),
        ("{context: [torch.no_grad]}", "not a context manager"),
        ("{code: raise SystemExit(0)}", "SystemExit"),
    ],
)
@pytest.mark.sampled
def test_a_variant_that_cannot_be_prepared_is_an_error(run, variant, told):
    done = run(MODELS % variant)
    assert (done.code, done.status("b")) == (1, "error")
    assert told in done.reason("b")


def test_an_error_is_told_without_its_colours(run):
    done = run(r"""
        code: |
          def export():
              raise ValueError("failed at \x1b[96mstep 1/3\x1b[0m, see x[0]")
        call: export()
        checks: {timing: }
    """)
    assert "ValueError: failed at step 1/3, see x[0]" in done.results[0]["reason"]


def test_a_model_built_from_model_keeps_its_values(run):
    done = run(MODELS % "{model: '(model.weight.data.mul_(2), model)[1]'}")
    assert done.status("b") == "fail"


def test_a_wrong_gradient_behind_an_own_input_is_found(run):
    done = run(MODELS % "{inputs: {x: x + 0}, call: model(x + (x - x.detach()))}")
    assert (done.status("b"), done.status("b", "equivalence/gradients")) == ("pass", "fail")


def test_each_variant_has_its_own_code(run):
    done = run('''
        inputs: {x: [4]}
        call: kernel(x)
        variants:
          a:
            code: |
              count = 0
              def kernel(x):
                  global count
                  count += 1
                  return x * len("""
               b""")
          same: {code: "kernel = lambda x: x * 3"}
          other: {code: "kernel = lambda x: x * 4"}
        checks: {equivalence: }
        ''')
    assert (done.status("same"), done.status("other")) == ("pass", "fail")


def test_a_package_that_fails_to_load_is_an_error_not_a_skip(run, tmp_path):
    (tmp_path / "half_installed.py").write_text("import its_missing_dependency")
    assert run(MODELS % "{imports: [import half_installed]}").status("b") == "error"


def test_an_absent_shared_import_skips_all_and_leaves_help_and_list(run):
    spec = """
        imports: [import not_installed_here]
        code: "class Net(not_installed_here.Base): pass"
        sweep: {n: [1, 2]}
        where: not_installed_here.fits(n)
        call: Net()(n)
        checks: {timing: }
        """
    done = run(spec)
    assert (done.code, done.status("eager", "timing/forward")) == (3, "skipped")
    assert run(spec, "--help").code == 0
    assert "case 1: n=2" in run(spec, "--list").printed


def test_settings_hold_for_their_variant_alone(run):
    threads = torch.get_num_threads()
    done = run(
        """
        code: |
          import contextlib
          depth = []
          @contextlib.contextmanager
          def marked():
              depth.append(1)
              yield
              depth.pop()
          def look(model):
              return (torch.get_num_threads(), torch.is_grad_enabled(),
                      torch.is_inference_mode_enabled(), torch.is_autocast_enabled("cpu"),
                      torch.backends.cuda.matmul.allow_tf32, model.training, len(depth))
        params: {usual: 0}
        model: nn.ReLU()
        call: look(model)
        variants:
          set:
            threads: usual + 1
            grad: inference
            autocast: bfloat16
            tf32: true
            mode: train
            context: [marked()]
            checks: {timing: {assert: ["output == (usual + 1, False, True, True, True, True, 1)"]}}
          unset:
            checks: {timing: {assert: ["output == (usual, False, False, False, False, False, 0)"]}}
        checks: {timing: }
        """,
        "--usual",
        threads,
        *QUICK,
    )
    assert [r["status"] for r in done.results] == ["pass", "pass"]
    assert torch.get_num_threads() == threads


def test_a_variants_setting_beats_the_sweep_which_beats_the_top_level(run):
    spec = """
        dtype: float16
        sweep: {dtype: [float64], threads: ["2 - 1"]}
        inputs: {x: [2], kept: {shape: [2], dtype: float32}, n: {value: "[1]", dtype: int32}}
        call: (x, kept, n, torch.get_num_threads())
        variants: {swept: , own: {dtype: bfloat16}}
        checks:
          timing:
            assert:
              - (output[1].dtype, output[2].dtype, output[3]) == (torch.float32, torch.int32, 1)
              - output[0].dtype == dtype
        """
    done = run(spec, *QUICK)
    assert [(r["status"], r["settings"]["dtype"]) for r in done.results] == [
        ("pass", "float64"),
        ("pass", "bfloat16"),
    ]
    assert done.results[0]["case"] == {"dtype": "float64", "threads": "2 - 1"}
    assert run(spec, "--set", "dtype=float32", *QUICK).results[0]["settings"]["dtype"] == "float32"


@pytest.mark.parametrize(
    ("call", "entry", "status"),
    [
        ("-x", "{reason: r}", "xfail"),
        ("x @ x @ x", "{part: output, reason: r}", "xfail"),
        ("x", "{part: equivalence/output, reason: r}", "fail"),
        ("-x", "{when: n > 1, reason: r}", "fail"),
        ("x", "{when: n > 1, reason: r}", "pass"),
        ("-x", "{part: state, reason: r}", "fail"),
    ],
)
@pytest.mark.sampled
def test_known_failures(run, call, entry, status):
    done = run(
        f"""
        params: {{n: 1}}
        inputs: {{x: [4]}}
        variants: {{a: {{call: x}}, b: {{call: {call}, known_failures: [{entry}]}}}}
        checks: {{equivalence: , timing: }}
        """,
        *QUICK,
    )
    assert done.status("b") == status
    if status == "xfail":
        assert done.metric("b", "timing/forward", "speedup") is None


@pytest.mark.slow
def test_assertions_see_metrics_output_and_expected(run):
    spec = "inputs: {x: [4]}\nvariants: {a: {call: x * 2}, b: {call: x + x}}\nchecks: {%s: {assert: ['%s']}}"
    for check, text, statuses in [
        ("equivalence", "max_error == 0 and torch.equal(output, expected)", ["pass", "pass"]),
        ("equivalence", "output.numel() == 5", ["fail", "fail"]),
        ("equivalence", "output > 0", ["error", "error"]),
        ("equivalence", "float64_error < 1e-6", ["pass", "pass"]),
        ("timing", "flops_per_second > 1", ["inconclusive", "inconclusive"]),
        ("timing", "speedup < 0", ["pass", "fail"]),
    ]:
        assert [r["status"] for r in run(spec % (check, text), *QUICK).results] == statuses


def test_backends_multiply_variants(run):
    done = run(
        "call: '1'\nvariants: {a: , b: {backend: eager}}\nbackends: [eager]\nchecks: {timing: }",
        *QUICK,
    )
    assert [r["variant"] for r in done.results] == ["a.eager", "b"]


def test_an_absent_device_is_skipped(run):
    done = run(MODELS % "{device: 'cuda:63'}")
    assert (done.code, done.status("b"), done.results[0]["device"]) == (3, "skipped", "cuda:63")

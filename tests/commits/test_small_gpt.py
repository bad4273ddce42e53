"""What a team does to a model, held against the commit before it."""

import pytest
import torch
from small_gpt import FAULTS, FILES, HARMLESS, MODEL, changed

from support import COMMAND

pytestmark = pytest.mark.slow

EXPLAIN = [*COMMAND[:-1], "explain"]


def across(done, check):
    return {r["part"]: r for r in done.results if "against" in r and r["check"] == check}


@pytest.mark.parametrize("change", HARMLESS)
@pytest.mark.one_in(3)
def test_a_harmless_refactoring_passes(repository, against, change):
    repository.commit(FILES)
    repository.write(changed(HARMLESS[change]))
    done = against()
    assert done.code == 0 and done.printed.count("\nOK: ") == 1
    assert across(done, "equivalence").keys() == {"output", "gradients"}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.one_in(10)
def test_a_fault_fails_and_explain_names_its_module(repository, against, fault):
    repository.commit(FILES)
    repository.write(changed(FAULTS[fault][1]))
    done = against(command=EXPLAIN)
    found = across(done, "explain")["difference"]
    assert done.code == 1 and found["status"] == "pass"
    assert found["metrics"]["where"].endswith(FAULTS[fault][0])


@pytest.mark.parametrize(
    ("pairs", "told"),
    [
        (["std=0.1", "std=0.101"], "tokens.weight starts as"),
        (
            [
                *HARMLESS["layers renamed"],
                *HARMLESS["the tied head built first"],
                "std=0.1",
                "std=0.2",
            ],
            "starts as",
        ),
        (
            ["ln_f = nn.LayerNorm(width)", "ln_f = nn.LayerNorm(width, bias=False)"],
            "HEAD alone has ln_f.bias",
        ),
    ],
)
@pytest.mark.one_in(4)
def test_other_first_values_are_a_part_of_their_own(repository, against, pairs, told):
    repository.commit(FILES)
    repository.write(changed(pairs))
    done = against()
    found = across(done, "equivalence")
    assert done.code == 1 and found["output"]["status"] != "fail"
    assert found["initial"]["status"] == "fail" and told in found["initial"]["reason"]


def test_a_model_that_sets_its_own_seed_may_be_built_in_another_order(repository, against):
    seeded = ["        self.tokens =", "        torch.manual_seed(5)\n        self.tokens ="]
    repository.commit(FILES | changed(seeded))
    repository.write(changed(seeded + HARMLESS["layers built in another order"]))
    assert against().code == 0


def test_explain_names_the_layer_that_a_commit_slowed(repository, against):
    spec = FILES["specs/gpt.yaml"].replace(
        "equivalence: {gradients: true}", "timing: {budget: 0.3}"
    )
    repository.commit(FILES | {"specs/gpt.yaml": spec})
    slow = "        __import__('time').sleep(0.01)\n        return super().forward("
    repository.write({"src/gpt/model.py": MODEL.replace("        return super().forward(", slow)})
    found = across(against("--restarts", 5, command=EXPLAIN), "explain")["time"]
    assert found["metrics"]["where"] == "positions" and "sleep" in found["metrics"]["line"]


def test_renamed_branches_may_be_worked_out_in_another_order(repository, against):
    repository.commit(FILES)
    reordered = [
        "return self.down(F.gelu(self.gate(x)) * self.up(x))",
        "return self.down(self.w3(x) * F.gelu(self.w1(x)))",
    ]
    repository.write(changed([*reordered, "self.gate", "self.w1", "self.up", "self.w3"]))
    done = against()
    assert done.code == 0 and "gate.weight is blocks.0.mlp.w1.weight" in done.printed


LOADING = """
def make():
    model = GPT()
    model.load_state_dict(torch.load("saved.pt"), strict=False)
    return model.eval()
"""


@pytest.mark.parametrize(
    ("old", "new", "told"),
    [
        ("self.out", "self.c_proj", "c_proj.weight is left random"),
        ("model.load_state_dict", "dict", "is left random"),
        (".eval()", "", "in train mode"),
    ],
)
@pytest.mark.one_in(2)
def test_a_checkpoint_that_is_no_longer_loaded_fails(repository, against, old, new, told):
    exec(MODEL, names := {})
    torch.save(names["GPT"]().state_dict(), "saved.pt")
    spec = FILES["specs/gpt.yaml"].replace("GPT", "make")
    repository.commit(FILES | {"specs/gpt.yaml": spec, "src/gpt/model.py": MODEL + LOADING})
    repository.write({"src/gpt/model.py": (MODEL + LOADING).replace(old, new)})
    done = against()
    assert done.code == 1 and told in across(done, "equivalence")["initial"]["reason"]

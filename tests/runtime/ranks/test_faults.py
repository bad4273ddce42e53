"""Planted faults of parallel training are found, placed, and given no false cause."""

import pytest
import torch
from rank_faults import Outcome, mixed_spec, outcome_of, spec_of

from specgen.runtime.ranks.causes import usual_causes

# A given tolerance spares the judge's own runs. The second step is the first with a wrong loss.
CHEAP = {"rtol": 1e-3, "atol": 1e-6, "steps": 2}
UNREDUCED = dict.fromkeys(
    ["row_forward_unreduced", "column_backward_unreduced", "sequence_norm_unreduced"], {"partial"}
)
TIED = {"tied_ends_unsummed": {"partial"}}
OTHERS = {
    "bias_on_every_rank": {"bias"},
    "gathered_in_reverse": {"order"},
    "micro_batches_summed": {"scaled"},
    "zero_update_unshared": {"drifted"},
    "block_sums_for_mean": {"scaled", "by ranks"},
}
FORWARD = {"row_forward_unreduced", "bias_on_every_rank", "gathered_in_reverse"}


@pytest.mark.slow
@pytest.mark.one_in(3)
@pytest.mark.parametrize("causes", [UNREDUCED, TIED, OTHERS])
def test_a_fault_is_found_with_its_module_and_its_cause(run, causes):
    done = run(spec_of(causes, equivalence=CHEAP))
    for name in causes:
        assert outcome_of(done, name) == Outcome(True, True, True, True, causes[name]), name
        (place,) = done.metric(name, "explain/difference", "places")
        assert ("its output" in place["told"]) == (name in FORWARD), name


@pytest.mark.slow
@pytest.mark.exhaustive
def test_bfloat16_hides_no_gross_fault_and_fails_no_right_policy(run):
    done = run(mixed_spec())
    names = "partial_taken_for_whole", "ddp_bypassed", "fsdp"
    assert [done.status(k, "equivalence/gradients") for k in names] == ["fail", "fail", "pass"]


RIGHT = torch.linspace(1, 2, 8)
NOISE = torch.tensor([1.0, -1] * 4)


@pytest.mark.parametrize(
    ("copies", "cause"),
    [
        ([RIGHT / 2 + NOISE, RIGHT / 2 - NOISE] * 2, "each has a partial sum"),
        ([RIGHT + NOISE, RIGHT - NOISE], "the replicas differ, and their mean"),
        ([RIGHT, 0 * RIGHT], "the replicas have drifted apart"),
        ([RIGHT / 2] * 2, "it is 1/2 of the baseline's, which is off by the number of ranks"),
        ([RIGHT * 1.4] * 2, "it is 1.4 times the baseline's"),
        ([NOISE / 1000] * 2, ""),
        ([RIGHT[:1] + 0.1, RIGHT[:1] - 0.101], "the replicas have drifted apart"),
    ],
)
def test_a_cause_is_given_only_where_it_fits(copies, cause):
    found = {rank: (copy, ()) for rank, copy in enumerate(copies)}
    told = usual_causes(RIGHT[: len(copies[0])], found, [2])[1]
    assert told.startswith(cause) and bool(told) == bool(cause)

"""`specgen bisect`, on real repositories."""

import pytest

from repositories import SPEC, Repository, library
from result_files import result
from specgen.commits.steps import Kind, slowdown

LIBRARY = "src/mylib/__init__.py"
UNTIMED = SPEC.replace("timing: {budget: 0.05}", "equivalence: ")
RIGHT, WRONG, UNLOADABLE = library(), library("F.relu(x)"), "def work(:"


@pytest.fixture
def history(tmp_path):
    repository = Repository(tmp_path)

    def commit_all(versions, spec=UNTIMED):
        files = ({LIBRARY: text, "specs/work.yaml": spec} for text in versions)
        return [repository.commit(one, f"number {n}")[:7] for n, one in enumerate(files)]

    commit_all.repository = repository
    return commit_all


def bisect(specgen, good, *args):
    done = specgen("bisect", "specs/work.yaml", "--good", good, *args)
    print(done.output)
    return done.exit_code, done.output.splitlines()


@pytest.mark.slow
@pytest.mark.parametrize("fault", [WRONG, library("x.nothing")])
def test_it_ends_with_the_commit_and_skips_one_that_does_not_load(specgen, history, fault):
    commits = history([RIGHT, RIGHT, RIGHT, UNLOADABLE, RIGHT, fault, fault])
    before = history.repository.contents()
    code, lines = bisect(specgen, commits[0])
    assert (code, lines[-1]) == (0, f"first bad commit: {commits[5]} number 5")
    assert f"skipped {commits[3]} number 3" in lines
    assert lines[-2].startswith(f"confirmed against {commits[4]}")
    assert history.repository.contents() == before


@pytest.mark.slow
def test_it_finds_a_slowdown_past_a_commit_that_was_wrong_for_a_while(specgen, history):
    fast, slow = library(seconds=0.001), library(seconds=0.03)
    commits = history([fast, fast, WRONG, fast, slow], SPEC)
    code, lines = bisect(specgen, commits[0], "--threshold", "200%", "--restarts", 6)
    assert (code, lines[-1]) == (0, f"first bad commit: {commits[4]} number 4")
    assert f"skipped {commits[2]} number 2" in lines


@pytest.mark.slow
def test_it_names_no_commit_when_a_skipped_one_may_be_guilty(specgen, history):
    commits = history([RIGHT, UNLOADABLE, WRONG])
    code, lines = bisect(specgen, commits[0])
    assert code == 3 and lines[-3].startswith("UNDECIDED")
    assert [line[:7] for line in lines[-2:]] == commits[1:]


@pytest.mark.slow
def test_it_goes_into_a_merged_branch(specgen, history):
    (good,) = history([RIGHT])
    git = history.repository.git
    git("checkout", "-b", "side")
    guilty = history([RIGHT, WRONG, WRONG])[1]
    git("checkout", "main")
    history.repository.commit({"notes.txt": "more"})
    git("merge", "--no-ff", "side")
    assert bisect(specgen, good)[1][-1] == f"first bad commit: {guilty} number 1"


@pytest.mark.slow
def test_it_finds_what_only_the_specs_own_checks_show(specgen, history):
    variants = "variants:\n  torch: {call: x.softmax(0)}\n  mine: {call: work(x)}"
    spec = UNTIMED.replace("call: work(x)", variants).replace(
        "equivalence: ", "stress: {parts: [values], trials: 30}"
    )
    sound, overflowing = library("x.softmax(0)"), library("x.exp() / x.exp().sum()")
    commits = history([sound, sound, overflowing], spec)
    code, lines = bisect(specgen, commits[0])
    assert (code, lines[-1]) == (0, f"first bad commit: {commits[2]} number 2")
    assert "stress/values" in lines[-2]


@pytest.mark.slow
def test_it_says_when_there_is_nothing_to_find_or_to_start_from(specgen, history):
    commits = history([UNLOADABLE, RIGHT, RIGHT])
    code, lines = bisect(specgen, commits[1])
    assert code == 3 and lines[-1].startswith("NOT FOUND") and "was not timed" in lines[-1]
    code, lines = bisect(specgen, commits[0])
    assert code == 1 and f"{commits[0]} does not load: SyntaxError" in lines[-1]
    code, lines = bisect(specgen, commits[2], "--bad", commits[1])
    assert code == 2 and "must be an ancestor" in lines[-1]


@pytest.mark.parametrize(
    ("low", "estimate", "high", "first", "last"),
    [
        (0.88, 0.9, 0.92, Kind.SLOWER, Kind.SLOWER),
        (0.96, 0.98, 1.0, Kind.GOOD, Kind.GOOD),
        (0.9, 0.94, 0.98, None, Kind.SLOWER),
        (0.92, 0.96, 1.0, None, Kind.GOOD),
    ],
)
def test_an_unclear_step_asks_for_more_before_the_estimate_decides(
    low, estimate, high, first, last
):
    record = {"case": {}, "device": "cpu", "variant": "a", "check": "timing", "part": "forward"}
    record |= {
        "summary": "",
        "metrics": {"speedup": estimate, "speedup_low": low, "speedup_high": high},
    }
    early, late = (slowdown([record], 0.95, is_last) for is_last in (False, True))
    assert (early and early.kind, late.kind, late.is_clear) == (first, last, bool(first))


def test_a_step_without_a_speedup_is_measured_again_and_then_skipped():
    busy = result(status="inconclusive") | {"reason": "the machine is busy"}
    assert slowdown([busy], 0.95, is_last=False) is None
    step = slowdown([busy], 0.95, is_last=True)
    assert step.kind == Kind.SKIPPED and "busy" in step.told

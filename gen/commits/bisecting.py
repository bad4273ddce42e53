"""`specgen bisect`: the first commit that broke or slowed a result."""

from dataclasses import dataclass

from ..console import say
from ..errors import UsageFault
from ..runtime.script.report import counted
from .steps import Kind, Step, Trials


@dataclass
class Bisection:
    trials: Trials
    threshold: float

    @property
    def least(self) -> float:
        return 1 / (1 + self.threshold)

    def show(self, commit: str, step: Step) -> Step:
        say(f"{step.kind.value:7} {self.trials.repository.title_of(commit)}\n        {step.told}")
        return step

    def narrow(self, good: str, bad: str) -> tuple[str, list[str]]:
        """The last good commit, and those after it that may be the first bad one."""
        last_good, suspects = good, self.trials.repository.line_between(good, bad)
        skipped: set[str] = set()
        while untried := [n for n, commit in enumerate(suspects[:-1]) if commit not in skipped]:
            index = min(untried, key=lambda n: abs(n + 1 - len(suspects) / 2))
            step = self.show(commit := suspects[index], self.trials.step(good, commit, self.least))
            if step.is_bad:
                suspects = suspects[: index + 1]
            elif step.kind == Kind.GOOD:
                last_good, suspects = commit, suspects[index + 1 :]
            else:
                skipped.add(commit)
        return last_good, suspects

    def search(self, good: str, bad: str) -> tuple[str, list[str]]:
        """Along first parents, and then into the branch that a guilty merge brought."""
        last_good, suspects = self.narrow(good, bad)
        repository = self.trials.repository
        for tip in repository.parents_of(suspects[0])[1:] if len(suspects) == 1 else ():
            # A branch lacks the main line's later changes, so it is held against its own start.
            starts = repository.git(
                "rev-list", "--boundary", "--first-parent", f"{last_good}..{tip}"
            )
            for start in (line[1:] for line in starts.split() if line.startswith("-")):
                say(f"{suspects[0][:7]} is a merge; trying its branch against {start[:7]}")
                if self.show(tip, self.trials.step(start, tip, self.least)).is_bad:
                    self.trials.keep(start)
                    return self.search(start, tip)
        return last_good, suspects

    def confirm(self, parent: str, commit: str) -> Step:
        """Anew, as any step may have erred. A slowdown may have grown over several commits."""
        symptom = self.trials.symptom
        if symptom and symptom.is_own and self.trials.step(parent, parent, 1).kind != Kind.GOOD:
            return Step(Kind.SKIPPED, f"{parent[:7]} did not pass a second time")
        return self.trials.step(parent, commit, 1)

    def run(self, good_name: str, bad_name: str) -> int:
        repository = self.trials.repository
        good, bad = map(repository.commit_of, (good_name, bad_name))
        if not (line := repository.line_between(good, bad)):
            raise UsageFault(f"--good {good_name} must be an ancestor of --bad {bad_name}")
        say(f"{counted(len(line), 'commit')} after {repository.title_of(good)}\n")
        with self.trials.stack:
            if not self.show(bad, self.trials.diagnose(good, bad, self.least)).is_bad:
                speed = f"slowed none by more than {self.threshold * 100:g}%"
                if "timing" not in self.trials.planner.selection.checks_of(
                    self.trials.compiled.spec
                ):
                    speed = "was not timed, which needs the `timing` check"
                say(
                    f"\nNOT FOUND: {bad_name} broke no result, and {speed};"
                    " changes that are not committed do not count"
                )
                return 3
            parent, suspects = self.search(good, bad)
            step = self.confirm(parent, suspects[-1])
        is_confirmed = step.is_bad and step.is_clear
        say(
            f"\n{'confirmed' if is_confirmed else 'not confirmed'} against {parent[:7]}: {step.told}"
        )
        if len(suspects) > 1:
            say("UNDECIDED: some commits were skipped, so the first bad one is among these:")
            say("\n".join(map(repository.title_of, suspects)))
        else:
            heading = (
                "first bad commit" if is_confirmed else "NOT CONFIRMED, but the search ended at"
            )
            say(f"{heading}: {repository.title_of(suspects[0])}")
        return 0 if is_confirmed and len(suspects) == 1 else 3

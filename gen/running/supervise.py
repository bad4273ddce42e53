"""Running one script to its end, through crashes and hangs."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field

from ..console import complain
from ..errors import UsageFault
from ..results.reading import failure_of
from ..runtime.core.results import Record, Status
from ..runtime.core.scope import Scope
from .child import Death, watch_child
from .launch import Launch
from .orders import Barred, Progress

TIMEOUT = 600  # The default for seconds without progress.


@dataclass
class ScriptRun:
    launch: Launch
    timeout: float
    on_environment: Callable[[str, Scope], None]
    # Gets the results of one case on one device, and that unit if they are all of them.
    on_results: Callable[[list[Record], str | None], None]
    done: set[str] = field(default_factory=set)
    only: list[str] | None = None
    is_quiet: bool = False
    units: list[str] | None = None  # All that the filters match, once a child has told.
    barred: list[Barred] = field(default_factory=list)

    def is_finished(self) -> bool:
        if self.units is None:
            return False
        return self.done >= set(self.units).intersection(
            self.units if self.only is None else self.only
        )

    def run(self) -> None:
        for side in self.launch.compared:
            if side.recording and side.recording.header:
                self.note_environment(side.name, side.recording.header["environment"])
        while not self.is_finished() and self.run_child():
            pass

    def note_environment(self, name: str, found: Scope) -> None:
        for environment in self.launch.compared or [self.launch.environment]:
            if environment.name == name:
                if environment.is_past:  # Its commit tells all that --resume must know.
                    found = found | {"sources": {}}
                self.on_environment(name, found | (environment.record() if name else {}))

    def run_child(self) -> bool:
        """Whether another child could get further."""
        progress = Progress(done=list(self.done), only=self.only, barred=self.barred)
        unit, check, finished, has_started = None, None, len(self.done), False
        results: list[Record] = []
        last_words = ""
        try:
            with contextlib.closing(
                watch_child(self.launch, progress, self.timeout, self.is_quiet)
            ) as events:
                for event in events:
                    if isinstance(event, Death):
                        death = event
                    elif "units" in event:
                        self.units, has_started = event["units"], True
                    elif "environment" in event:
                        self.note_environment(event["name"], event["environment"])
                    elif "unit" in event:
                        unit, check = event["unit"], event["check"]
                    elif "fatal" in event:
                        last_words = event["fatal"]
                    elif "result" in event:
                        event["result"]["status"] = Status(event["result"]["status"])
                        results.append(event["result"])
                    elif unit:
                        whole, results = results, []
                        self.on_results(whole, unit)
                        self.done.add(unit)
                        unit = None
        except KeyboardInterrupt:
            self.on_results(results, None)
            raise
        if has_started and unit is None and (len(self.done) > finished or death.code in (0, 3)):
            return len(self.done) > finished
        if not has_started and death.code == 2 and death.variant is None:
            cause = f": {last_words}" if last_words else ""
            raise UsageFault(f"{self.launch.script.name} refused its arguments{cause}")
        reason = last_words or death.describe(self.timeout)
        return self.bar(death.variant, reason, unit, death.trial or check, results)

    def bar(
        self,
        culprit: str | None,
        reason: str,
        unit: str | None,
        check: str | None,
        results: list[Record],
    ) -> bool:
        """Keep the culprit out of the next attempt, in which it gets an `error`."""
        complain(f"\n{self.launch.title}: {culprit or 'shared code'}: {reason}")
        is_new = (unit, check, culprit) not in [entry[:3] for entry in self.barred]
        if is_new and (unit or culprit):
            self.barred.append((unit, check, culprit, reason))
            return True
        self.on_results([*results, failure_of("(script)", reason)], None)
        return False

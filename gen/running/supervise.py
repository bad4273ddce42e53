"""Running one script to its end, through crashes and hangs."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..console import complain
from ..errors import UsageFault
from .child import Death, watch_child

Record = dict[str, Any]


@dataclass
class ScriptRun:
    script: Path
    args: list[str]
    variants: list[str]
    timeout: float
    on_environment: Callable[[Record], None]
    # Gets the results of one case on one device, and whether they are all of them.
    on_results: Callable[[list[Record], bool], None]
    done: set[str] = field(default_factory=set)
    wants_facts: bool = False
    units: list[str] | None = None  # All that the filters match, once a child has told.
    barred: list[tuple[str | None, str | None, str | None, str]] = field(
        default_factory=list
    )

    def run(self) -> None:
        while self.units is None or not self.done >= set(self.units):
            if not self.run_child():
                return

    def run_child(self) -> bool:
        """Whether another child could get further."""
        order = {
            "script": str(self.script),
            "args": self.args,
            "done": list(self.done),
            "barred": self.barred,
            "wants_facts": self.wants_facts,
        }
        unit, check, finished, has_started = None, None, len(self.done), False
        results: list[Record] = []
        try:
            with contextlib.closing(
                watch_child(order, self.timeout, is_quiet=self.wants_facts)
            ) as events:
                for event in events:
                    if isinstance(event, Death):
                        death = event
                    elif "units" in event:
                        self.units, has_started = event["units"], True
                        if self.units:
                            self.on_environment(event["environment"])
                    elif "unit" in event:
                        unit, check = event["unit"], event["check"]
                    elif "result" in event:
                        results.append(event["result"])
                    elif unit:
                        whole, results = results, []
                        self.on_results(whole, True)
                        self.done.add(unit)
                        unit = None
        except KeyboardInterrupt:
            self.on_results(results, False)
            raise
        if (
            has_started
            and unit is None
            and (len(self.done) > finished or death.code in (0, 3))
        ):
            return len(self.done) > finished
        if not has_started and death.code == 2 and death.variant is None:
            raise UsageFault(f"{self.script.name} refused its arguments")
        return self.bar(death, unit, check, results)

    def bar(
        self, death: Death, unit: str | None, check: str | None, results: list[Record]
    ) -> bool:
        """Keep the culprit out of the next attempt, in which it gets an `error`."""
        culprit = None if death.variant is None else self.variants[death.variant]
        reason = death.describe(self.timeout)
        complain(f"\n{self.script.stem}: {culprit or 'shared code'}: {reason}")
        is_new = (unit, check, culprit) not in [entry[:3] for entry in self.barred]
        if is_new and (unit or culprit):
            self.barred.append((unit, check, culprit, reason))
            return True
        failure = {
            "case": {},
            "device": "",
            "variant": "(script)",
            "check": "load",
            "part": "load",
        }
        self.on_results(
            [*results, failure | {"status": "error", "reason": reason, "metrics": {}}],
            False,
        )
        return False

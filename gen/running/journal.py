"""The one result file of a run, which is also where --resume starts from."""

from collections.abc import Sequence
from pathlib import Path

from ..errors import UsageFault
from ..results.reading import read_results, run_device_of
from ..runtime.across.sources import digest_of
from ..runtime.core.account import Conclusion
from ..runtime.core.results import Record
from ..runtime.core.scope import Scope
from ..runtime.script.result_file import ResultFile, ResultFileError, strict_json
from .launch import Launch
from .orders import unit_key

SOFTWARE, HARDWARE = ("torch", "python"), ("cpu", "gpus")


def unit_of(record: Record) -> str:
    return unit_key(record["case"], run_device_of(record))


def case_of(record: Record) -> tuple[str, ...]:
    """What the results that are finished together share."""
    where = (
        ("against", record["against"])
        if "against" in record
        else ("in", record.get("environment", ""))
    )
    return record["spec"], *where, unit_of(record)


class Journal:
    def __init__(self, path: Path | None, fingerprints: dict[str, str], resume: bool) -> None:
        self.fingerprints = fingerprints
        self.records: list[Record] = []
        self.environments: dict[str, Scope] = {}  # A run that compares none has "".
        self.sources: dict[str, str] = {}
        # Begun once there is a case to run, so that a mistyped flag wipes out nothing.
        self.has_begun = False
        try:
            self.file = ResultFile(str(path)) if path else None
        except ResultFileError as error:
            raise UsageFault(str(error)) from None
        if path and resume and path.is_file() and path.stat().st_size:
            self.reopen(path)

    def reopen(self, path: Path) -> None:
        old = read_results(path, keeps_samples=True)
        if not old.fingerprints:
            raise UsageFault(f"{path} was not written by `specgen run`, so it cannot be resumed")
        for name in old.fingerprints.keys() & self.fingerprints.keys():
            if old.fingerprints[name] != self.fingerprints[name]:
                raise UsageFault(
                    f"{name} or its flags have changed since {path} was written; use another file, or leave out --resume"
                )
        whole = {case_of(record) for record in old.records if record.get("ends_case")}
        self.records = [
            r for r in old.records if case_of(r) in whole or r["spec"] not in self.fingerprints
        ]
        self.fingerprints = old.fingerprints | self.fingerprints
        if self.records:
            self.environments = old.environments or {"": old.environment}
            self.sources = old.sources
        for source, digest in self.sources.items():
            if digest_of(source) != digest:
                raise UsageFault(
                    f"{source} has changed since {path} was written; use another file, or leave out --resume"
                )

    def done(self, launch: Launch) -> set[str]:
        whole = (record for record in self.records if record.get("ends_case"))
        return set(map(unit_of, filter(launch.made, whole)))

    def arrange(self, launches: Sequence[Launch], listed: list[list[str]]) -> None:
        """Into the order of a run on one machine."""
        places = [{unit: place for place, unit in enumerate(units)} for units in listed]

        def rank(record: Record) -> tuple[int, int]:
            for index, launch in enumerate(launches):
                if launch.made(record):
                    return index, places[index].get(unit_of(record), len(places[index]))
            return -1, 0

        self.records.sort(key=rank)

    def save(self) -> None:
        """All of it anew. Between these, results are appended."""
        if self.file is None:
            return
        head: Scope = {
            "format": 1,
            "spec": ", ".join(self.fingerprints),
            "environment": {"torch": ""} | next(iter(self.environments.values()), {}),
            "fingerprints": self.fingerprints,
        }
        if named := {name: found for name, found in self.environments.items() if name}:
            head["environments"] = named
        self.file.begin(head | {"sources": self.sources}, self.records)
        self.has_begun = True

    def finish(self, summary: list[Scope], conclusion: Conclusion) -> None:
        self.save()
        if self.file:
            self.file.finish(summary, conclusion)

    def note_environment(self, name: str, found: Scope, on_any_hardware: bool = False) -> None:
        found = dict(found)
        sources = found.pop("sources", {}) | self.sources
        found.pop("unloaded", None)
        known = self.environments.get(name, found)
        changed = [key for key in SOFTWARE + HARDWARE if known.get(key) != found[key]]
        for key in changed:
            if key in SOFTWARE or not on_any_hardware:
                raise UsageFault(
                    f"the earlier results have {key} {known.get(key)}, not {found[key]}"
                )
        merged = found | known
        for key in found.keys() & {"packages", "modules"}:
            merged[key] = known.get(key, {}) | found[key]
        merged |= {"mixed_hardware": True} if changed else {}
        if merged != self.environments.get(name) or sources != self.sources or not self.has_begun:
            self.environments[name], self.sources = merged, sources
            self.save()

    def add(self, launch: Launch, results: list[Record], unit: str | None) -> None:
        """With their unit, they are all of its results."""
        if results and not self.has_begun:
            self.save()
        for result in results:
            ending = Record(ends_case=True) if unit and result is results[-1] else Record()
            self.records.append(strict_json(launch.labels | result | ending))
            if self.file:
                self.file.add(self.records[-1])

    def close(self) -> None:
        if self.file:
            self.file.close()

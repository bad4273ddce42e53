"""The one result file of a run, which is also where --resume starts from."""

from pathlib import Path
from typing import Any

from ..errors import UsageFault
from ..files import write_atomically
from ..results.reading import Record, read_results, run_device_of
from ..templates.core.results import ResultFile, strict_json
from .worker import unit_key

MUST_MATCH = ("torch", "python", "cpu", "gpus")


def unit_of(record: Record) -> tuple[str, str]:
    return record["spec"], unit_key(record["case"], run_device_of(record))


class Journal:
    def __init__(
        self, path: Path | None, fingerprints: dict[str, str], resume: bool
    ) -> None:
        self.path, self.fingerprints = path, fingerprints
        self.records: list[Record] = []
        self.environment: Record = {}
        # Opened once there is a case to run, so that a mistyped flag wipes out nothing.
        self.file: ResultFile | None = None
        if path and resume and path.exists():
            self.reopen(path)

    def reopen(self, path: Path) -> None:
        old = read_results(path)
        if not old.fingerprints:
            raise UsageFault(
                f"{path} was not written by `specgen run`, so it cannot be resumed"
            )
        for name in old.fingerprints.keys() & self.fingerprints.keys():
            if old.fingerprints[name] != self.fingerprints[name]:
                raise UsageFault(
                    f"{name} or its flags have changed since {path} was written; use another file, or leave out --resume"
                )
        whole = {unit_of(record) for record in old.records if record.get("ends_case")}
        self.records = [
            r
            for r in old.records
            if unit_of(r) in whole or r["spec"] not in self.fingerprints
        ]
        self.fingerprints = old.fingerprints | self.fingerprints
        self.environment = old.environment if self.records else {}

    def done(self, spec: str) -> set[str]:
        return {unit for name, unit in map(unit_of, self.records) if name == spec}

    def save(self, summary: list[Record] | None = None) -> None:
        """All of it anew. Between these, results are appended."""
        if self.path is None:
            return
        head: dict[str, Any] = {
            "format": 1,
            "spec": ", ".join(self.fingerprints),
            "environment": {"torch": ""} | self.environment,
            "fingerprints": self.fingerprints,
        }
        head |= {"summary": summary} if summary else {}
        write_atomically(self.path, ResultFile.text(head, self.records))
        self.close()
        self.file = ResultFile(str(self.path), has_results=bool(self.records))

    def note_environment(self, found: Record) -> None:
        for key in MUST_MATCH if self.environment else ():
            if self.environment.get(key) != found[key]:
                raise UsageFault(
                    f"the earlier results have {key} {self.environment.get(key)}, not {found[key]}"
                )
        packages = self.environment.get("packages", {}) | found["packages"]
        merged = found | self.environment | {"packages": packages}
        if merged != self.environment or not self.file:
            self.environment = merged
            self.save()

    def add(self, spec: str, results: list[Record], is_whole: bool) -> None:
        if results and not self.file:
            self.save()
        for result in results:
            ending = {"ends_case": True} if is_whole and result is results[-1] else {}
            self.records.append(strict_json({"spec": spec} | result | ending))
            if self.file:
                self.file.add(self.records[-1])

    def close(self) -> None:
        if self.file:
            self.file.finish([])

"""The file that --json names. Needs no torch."""

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

from ..core.results import Record


def strict_json(value: Any) -> Any:
    """JSON has no NaN or infinity, so they are stored as text."""
    if isinstance(value, dict):
        return {key: strict_json(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [strict_json(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return value


class ResultFile:
    """Whole JSON at all times: one write adds a result and the closing brackets."""

    CLOSING = b"\n]}\n"

    def __init__(self, path: str, has_results: bool = False) -> None:
        """Goes on with a file that `text` began."""
        self.file = open(path, "r+b", buffering=0)
        self.separator = b",\n" if has_results else b"\n"

    @classmethod
    def text(cls, head: Mapping[str, object], records: Sequence[Record]) -> bytes:
        lines = ",".join(f"\n{json.dumps(record)}" for record in records)
        return f'{json.dumps(head)[:-1]}, "results": [{lines}'.encode() + cls.CLOSING

    def add(self, record: Record) -> None:
        text = json.dumps(strict_json(record), allow_nan=False, default=str)
        self.file.seek(-len(self.CLOSING), 2)
        self.file.write(self.separator + text.encode() + self.CLOSING)
        self.separator = b",\n"

    def finish(self, summary: Sequence[object]) -> None:
        if summary:
            self.file.seek(-len(self.CLOSING), 2)
            self.file.write(f'\n], "summary": {json.dumps(summary)}}}\n'.encode())
        self.file.close()

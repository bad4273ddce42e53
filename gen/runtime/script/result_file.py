"""The file that --json names. Needs no torch."""

import contextlib
import json
import math
import os
import re
import shutil
import sys
import tempfile
import uuid
from collections.abc import Mapping, Sequence
from typing import IO, Any

from ..core.account import Conclusion
from ..core.results import Record


class ResultFileError(OSError):
    """Its message names the file and the cause."""


def strict_json(value: Any) -> Any:
    """JSON has no NaN, infinity or lone surrogate, so they are spelled out."""
    if isinstance(value, dict):
        return {strict_json(key): strict_json(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [strict_json(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return value.encode(errors="backslashreplace").decode() if type(value) is str else value


def looks_like_results(path: str) -> bool:
    """Also true of one that is cut short."""
    with open(path, "rb") as file:
        return bool(re.match(rb'\W*format":\s*\d+,\s*"spec"', file.read(256).replace(b"\0", b"")))


class ResultFile:
    """One run's alone, and whole JSON at all times: one write adds a result and the ending."""

    ENDING = b'\n], "finished": false}\n'

    def __init__(self, path: str) -> None:
        """Claims it, and leaves its content as it is until `begin`."""
        self.name, self.path, self.separator = path, os.path.realpath(path), b"\n"
        self.is_stream = os.path.exists(path) and not os.path.isfile(path)
        if self.is_stream:  # Such as /dev/stdout. It gets all at the end.
            self.stream = open(path, "ab")
            self.file: IO[bytes] = tempfile.TemporaryFile(buffering=0)
            return
        if os.path.exists(path) and os.path.getsize(path) and not looks_like_results(path):
            raise ResultFileError(f"{path} is not a result file, so --json will not replace it")
        os.makedirs(os.path.dirname(self.path), exist_ok=True)
        self.file = self.locked(self.path, "ab")

    def locked(self, path: str, mode: str) -> IO[bytes]:
        file, is_ours = open(path, mode, buffering=0), True
        if sys.platform != "win32":
            import fcntl

            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError as error:  # Some cluster file systems have no locks.
                is_ours = not isinstance(error, BlockingIOError)
        if not (is_ours and os.path.samestat(os.fstat(file.fileno()), os.stat(path))):
            file.close()
            raise ResultFileError(f"another run is writing {self.name}; use another file")
        return file

    def write(self, file: IO[bytes], content: bytes) -> None:
        try:
            while content:
                content = content[file.write(content) :]
        except OSError as error:
            raise ResultFileError(f"cannot write {self.name}: {error.strerror}") from None

    def begin(self, head: Mapping[str, object], records: Sequence[Record] = ()) -> None:
        """In place of all that it holds, in one step."""
        lines = ",".join(f"\n{json.dumps(record)}" for record in records)
        text = f'{json.dumps(strict_json(head))[:-1]}, "results": [{lines}'.encode() + self.ENDING
        self.separator = b",\n" if records else b"\n"
        if self.is_stream:
            self.file.truncate(self.file.seek(0))
            return self.write(self.file, text)
        draft = os.path.join(os.path.dirname(self.path), f".specgen-{uuid.uuid4().hex}.tmp")
        try:
            self.write(file := self.locked(draft, "xb"), text)
            shutil.copymode(self.path, draft)
            if sys.platform == "win32":  # It replaces no open file.
                file.close()
                self.file.close()
            os.replace(draft, self.path)
        finally:
            with contextlib.suppress(FileNotFoundError):
                os.remove(draft)
        self.file.close()
        self.file = open(self.path, "r+b", buffering=0) if file.closed else file

    def end_with(self, text: bytes) -> None:
        start = self.file.seek(-len(self.ENDING), 2)
        try:
            self.write(self.file, text)
        except OSError:
            self.file.seek(start)
            self.file.write(self.ENDING)
            raise
        finally:
            self.file.truncate()

    def add(self, record: Record) -> None:
        text = json.dumps(strict_json(record), allow_nan=False, default=str)
        self.end_with(self.separator + text.encode() + self.ENDING)
        self.separator = b",\n"

    def finish(self, summary: Sequence[object], conclusion: Conclusion) -> None:
        ending: dict[str, object] = {"summary": summary} if summary else {}
        ending |= {
            "exit_code": conclusion.exit_code,
            "conclusion": conclusion.line,
            "finished": True,
        }
        self.end_with(f"\n], {json.dumps(strict_json(ending))[1:]}\n".encode())

    def close(self) -> None:
        with self.file:
            if self.is_stream:
                with self.stream:
                    self.file.seek(0)
                    self.stream.write(self.file.read())
            elif not os.fstat(self.file.fileno()).st_size:
                os.remove(self.path)

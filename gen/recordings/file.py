"""A recording is a zip file: a header, and what runtime/across/shelf.py has put in a folder."""

import json
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path

from ..compiler.analysis.model import Spec
from ..errors import UsageFault
from ..files import replacing
from ..runtime.core.scope import Scope

FORMAT = 1
HEADER = "specgen-recording.json"


@dataclass(frozen=True)
class Recording:
    path: Path
    header: Scope | None = None  # None while it is being made, in the folder at that path.
    identity: int = 0  # Of its content.

    @classmethod
    def opened(cls, path: Path) -> "Recording":
        """It reads every byte, so that no run stops halfway for a damaged one."""
        try:
            with zipfile.ZipFile(path) as archive:
                header = json.loads(archive.read(HEADER))
                if (found := header["format"]) != FORMAT:
                    told = f"has format {found}, and this specgen reads format {FORMAT}"
                    raise UsageFault(f"{path} {told}")
                if archive.testzip():
                    raise zipfile.BadZipFile
                sums = repr([member.CRC for member in archive.infolist()])
        except (zipfile.BadZipFile, zlib.error, KeyError, TypeError, ValueError, EOFError):
            cause = "is cut short or damaged" if starts_like_one(path) else "is not a recording"
            raise UsageFault(f"{path} {cause}; `specgen record` writes one") from None
        return cls(path.absolute(), header, zlib.crc32(sums.encode()))

    def check_fits(self, spec: Spec) -> None:
        """Its code may have changed in any way, as in a port, but not what it is given."""
        assert self.header
        then = self.header["spec"], sorted(self.header["inputs"])
        if then != (now := (spec.name, sorted(input_names(spec)))):
            ours, theirs = (f"{name}({', '.join(inputs)})" for name, inputs in (now, then))
            raise UsageFault(f"{self.path.name} belongs to another spec: {theirs}, and not {ours}")


def input_names(spec: Spec) -> list[str]:
    return [given.name for given in spec.inputs]


def starts_like_one(path: Path) -> bool:
    with path.open("rb") as file:
        return HEADER.encode() in file.read(100)


def write_recording(folder: Path, header: Scope, path: Path) -> None:
    with replacing(path) as draft, zipfile.ZipFile(draft, "w") as archive:
        archive.writestr(HEADER, json.dumps({"format": FORMAT} | header, indent=1))
        for file in sorted(folder.glob("*/*")):
            method = zipfile.ZIP_DEFLATED if file.suffix == ".json" else zipfile.ZIP_STORED
            archive.write(file, file.relative_to(folder), method)
            file.unlink()

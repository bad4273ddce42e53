"""Values by key, in a folder or in a recording. Reading one runs none of its writer's code."""

import collections
import dataclasses
import hashlib
import io
import json
import types
import weakref
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from ..checks.equivalence.observation import Observation
from ..checks.generation.steps import Generated
from ..core.results import Coverage, Result, Role, Status
from ..judge.evidence import Spelled
from ..values.trees import ATOMS, branches

# The names in these two tables, and those of the fields, are part of a recording's format.
KINDS: dict[str, Any] = {"observation": Observation, "generated": Generated}
KINDS |= {"result": Result, "coverage": Coverage, "status": Status, "role": Role}
COLLECTIONS: dict[str, Any] = {"list": list, "tuple": tuple, "set": set, "size": torch.Size}


class Fields(dict[Any, Any]):
    """In place of a mapping of the user's own class, such as a Hugging Face model's output."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]

    def __missing__(self, key: Any) -> Any:
        if not isinstance(key, int):
            raise KeyError(key)
        return list(self.values())[key]


def digest_of_bytes(content: bytes | memoryview) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


@dataclasses.dataclass
class Shelf:
    root: Path | zipfile.Path
    is_trusted: bool = False  # Whether this very run wrote it, so that any tensor may load.

    def __post_init__(self) -> None:
        self.loaded = weakref.WeakValueDictionary[str, torch.Tensor]()

    def entry(self, key: object) -> Path | zipfile.Path:
        return self.root / "entries" / f"{digest_of_bytes(json.dumps(key).encode())}.json"

    def has(self, key: object) -> bool:
        return self.entry(key).exists()

    def index(self, key: object) -> Any:
        """What is stored under the key, still encoded."""
        return json.loads(self.entry(key).read_bytes())["value"]

    def write(self, path: Path | zipfile.Path, content: bytes | memoryview) -> None:
        """In one step, as its process may be killed."""
        assert isinstance(path, Path)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.with_suffix(".tmp").write_bytes(content)
        path.with_suffix(".tmp").replace(path)

    def put(self, key: object, encoded: object) -> None:
        self.write(self.entry(key), json.dumps({"key": key, "value": encoded}).encode())

    def put_tensor(self, tensor: torch.Tensor) -> str:
        # A clone, or all of a view's storage would be saved.
        torch.save(tensor.detach().to("cpu", copy=True), saved := io.BytesIO())
        name = digest_of_bytes(saved.getbuffer())
        if not (path := self.root / "tensors" / f"{name}.pt").exists():
            self.write(path, saved.getbuffer())
        return name

    def tensor(self, name: str) -> torch.Tensor:
        if (found := self.loaded.get(name)) is None:
            saved = io.BytesIO((self.root / "tensors" / f"{name}.pt").read_bytes())
            found = self.loaded[name] = torch.load(saved, weights_only=not self.is_trusted)
        return found

    def encode(self, value: Any) -> object:
        """An atom, or a kind and its content."""
        kind = next((k for k, known in (KINDS | COLLECTIONS).items() if type(value) is known), "")
        if type(value) in ATOMS - {bytes}:
            return value
        if isinstance(value, torch.Tensor):
            return ["tensor", self.put_tensor(value)]
        if isinstance(value, complex):
            return ["complex", [value.real, value.imag]]
        if hasattr(value, "__array__") and (array := value.__array__()).dtype.kind in "biufc":
            return ["array", self.put_tensor(torch.from_numpy(array.copy()))]
        if kind in KINDS:
            return [kind, str(value) if isinstance(value, str) else self.encode(vars(value))]
        if isinstance(value, Mapping):
            pairs = [[self.encode(k), self.encode(item)] for k, item in value.items()]
            return ["dict" if type(value) is dict else "fields", pairs]
        if isinstance(value, tuple) and (names := getattr(value, "__match_args__", None)):
            return ["named", self.encode(dict(zip(names, value, strict=False)))]
        if kind or isinstance(value, (list, tuple)):
            return [kind or "tuple", list(map(self.encode, value))]
        if held := branches(value):
            return ["object", self.encode({path[1:]: item for path, item in held.items()})]
        return ["repr", repr(value)]

    def decode(self, encoded: Any) -> Any:
        if not isinstance(encoded, list):
            return encoded
        match encoded:
            case "tensor", name:
                return self.tensor(name)
            case "array", name:
                return self.tensor(name).numpy()[()]
            case "complex", parts:
                return complex(*parts)
            case "repr", text:
                return Spelled(text)
            case "dict" | "fields" as kind, pairs:
                made = {self.decode(k): self.decode(item) for k, item in pairs}
                return made if kind == "dict" else Fields(made)
            case "named", content:
                made = self.decode(content)
                return collections.namedtuple("Named", made, rename=True)(*made.values())
            case "object", content:
                return types.SimpleNamespace(**self.decode(content))
            case kind, items if kind in COLLECTIONS:
                return COLLECTIONS[kind](list(map(self.decode, items)))
        kind, content = KINDS[encoded[0]], self.decode(encoded[1])
        return kind(**content) if isinstance(content, dict) else kind(content)

"""Running the baseline, and writing the specs."""

import json
import re
import shlex
import zlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import yaml

from ..compiler.analysis.model import Expression, Spec, parts_of
from ..compiler.api import compile_file
from ..compiler.emitting.formatting import laid_out
from ..compiler.emitting.names import Names
from ..compiler.emitting.plan import Plan
from ..compiler.emitting.render import way_between
from ..compiler.reading.load import load
from ..console import complain, say
from ..errors import Fault, NothingMatched
from ..files import write_atomically
from ..running.jobs import Planner
from ..running.local import run_quietly
from ..running.selection import Selection
from ..runtime.core.results import Record, Status
from ..runtime.script.report import format_pairs, format_seconds
from .calls import CallSeen
from .drafts import Draft, drafts_of

COVERED = 0.995  # Of the time in operators or modules, without --top.
STAMP = "# Written by `specgen capture`, which replaces this file until you edit it: "


class BlockDumper(yaml.SafeDumper):
    def represent_str(self, data: str) -> yaml.ScalarNode:
        return self.represent_scalar("tag:yaml.org,2002:str", data, "|" if "\n" in data else None)


BlockDumper.add_representer(str, BlockDumper.represent_str)


def stamped(text: str) -> str:
    return f"{STAMP}{zlib.crc32(text.encode()):08x}\n{text}"


def is_replaceable(path: Path) -> bool:
    text = path.read_text("utf-8", "replace") if path.exists() else stamped("")
    return text == stamped(text.partition("\n")[2])


def carried(path: Path, spec: Spec, record: Record, out: Path, by: str) -> dict[str, Any]:
    """What a new spec needs of the old one: its code, and for a module, its model."""
    data = load(path).root.data()
    baseline = next(iter(data.get("variants", {}).values()), None) or {}
    found: dict[str, Any] = {}
    for key in ("imports", "include", "code"):
        if pieces := [holder[key] for holder in (data, baseline) if key in holder]:
            found[key] = "\n".join(pieces) if key == "code" else sum(pieces, [])
    if "include" in found:
        found["include"] = [way_between(out, path.parent / name) for name in found["include"]]
    found["path"] = [way_between(out, path.parent / name) for name in spec.path]
    if Plan(spec, Names(())).uses_spec_folder:
        way = f"spec_folder = spec_folder / {way_between(out, path.parent)!r}  # The model's.\n"
        found["code"] = way + found.get("code", "")
    if by == "module":
        own = spec.variants[0].model
        if own and spec.variants[0].has_derived_model:
            raise Fault(
                "--by module needs the baseline's model in one expression; move it to `model`"
            )
        used = {
            name
            for e in parts_of([own or spec.model, spec.let], Expression)
            for name in e.arguments
        }
        if used & {given.name for given in spec.inputs}:
            raise Fault("--by module cannot take a model that is built from the inputs")
        found["params"] = {name: value for name, value in record["case"].items() if name in used}
        found |= {"let": data.get("let"), "model": baseline.get("model") or data.get("model")}
    return {key: value for key, value in found.items() if value}


def hottest(found: dict[str, list[Draft]], top: int | None) -> Iterator[tuple[str, Draft]]:
    """Each with a name for its file."""
    whole, done = sum(draft.seconds for drafts in found.values() for draft in drafts), 0.0
    for subject, drafts in list(found.items())[:top]:
        if top is None and done >= COVERED * whole:
            return
        for number, draft in enumerate(drafts, start=1):
            done += draft.seconds
            if obstacle := draft.calls[0]["obstacle"]:
                complain(f"left out {subject}, {draft.seconds / whole:.1%} of the time: {obstacle}")
            else:
                name = re.sub(r"\W", "_", subject).strip("_") + (
                    "_inplace" if subject[-1] == "_" else ""
                )
                yield name if number == 1 else f"{name}_{number}", draft


def capture_specs(
    path: Path, selection: Selection, by: str, top: int | None, out: Path, timeout: float
) -> None:
    compiled = compile_file(path)
    selection.check_against([compiled.spec])
    launch = replace(Planner(selection).launch_alone(compiled), captures=by)
    if not (records := run_quietly(launch, timeout)):
        raise NothingMatched("the filters match no case")
    record = records[0]
    if record["status"] != Status.PASS:
        raise Fault(f"the baseline, {record['variant']}, did not run: {record['reason']}")
    whole = cast(float, record["metrics"]["seconds"])
    calls = cast(list[CallSeen], record["metrics"]["calls"])
    if not (drafts := dict(hottest(drafts_of(calls), top))):
        raise NothingMatched(f"the baseline calls no {by} that a spec can hold")
    old, texts = carried(path, compiled.spec, record, out, by), {}
    for name, draft in drafts.items():
        needs_code = by == "module" or not draft.call().startswith("torch.ops.aten.")
        texts[out / f"{name}.yaml"] = (
            laid_out(
                "captured.yaml.j2",
                draft=draft,
                by=by,
                whole=whole,
                source=" ".join([compiled.spec.name, format_pairs(record["case"])]).strip(),
                record=record,
                old=old if needs_code else {},
                quoted=lambda text: json.dumps(text, ensure_ascii=False),
                dumped=lambda data: yaml.dump(
                    data, Dumper=BlockDumper, sort_keys=False, allow_unicode=True, width=200
                ).rstrip(),
                format_seconds=format_seconds,
            )
            + "\n"
        )
    if edited := [str(file) for file in texts if not is_replaceable(file)]:
        raise Fault(f"not written by capture, or edited since: {', '.join(edited)}; use another -o")
    say(
        f"{compiled.spec.name}: {record['variant']} takes {format_seconds(whole)} on {record['device']}\n"
    )
    for (file, text), draft in zip(texts.items(), drafts.values(), strict=True):
        write_atomically(file, stamped(text).encode())
        say(f"{draft.seconds / whole:6.1%}  {file}, for {len(draft.calls)} of its calls")
    covered = sum(draft.seconds for draft in drafts.values()) / whole
    say(f"{covered:6.1%}  in all; try: specgen run {shlex.quote(str(out))}")

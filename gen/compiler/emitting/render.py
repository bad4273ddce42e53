"""From the model to a script's text."""

import os
import shlex
import zlib
from dataclasses import dataclass
from pathlib import Path

from ...runtime.live.scenario_text import ScenarioText
from ..analysis.model import Code, Harness, Spec, parts_of
from ..analysis.python import global_names
from .formatting import SCENARIO_WIDTH, formatted, laid_out
from .fragments import homes, parse_fragment
from .line_map import line_map_of
from .link import (
    HANDS_OFF,
    SHARED_FILE,
    fragments_for,
    import_lines,
    names_in,
    sections,
    shared_harness,
)
from .literals import literal
from .names import Names
from .plan import Plan, make_plan
from .plugins import link_plugin
from .rename import rename_globals

MARKER = "# ======== The scenario ends here. Below is the harness that runs it. ========"


@dataclass(frozen=True)
class Origin:
    """What the header says. All paths are relative, so that output is the same anywhere."""

    spec: str
    out: str | None = None
    harness: Harness | None = None  # From --harness.
    usual_harness: Harness = "inline"  # The project's.
    depth: int = 0  # How many folders lie between the script and the output's root.
    tree: tuple[str, str | None] | None = None  # The PATH and -o that give that root.
    folder: str = "."  # The spec's, from the script's.

    def form(self, spec: Spec) -> Harness:
        return self.harness or spec.harness or self.usual_harness

    def command(self, form: Harness) -> str:
        path, out = self.tree if self.tree and form == "shared" else (self.spec, self.out)
        words = ["specgen", "build", f"./{path}" if path.startswith("-") else path]
        if out:
            words += ["-o", out]
        if self.harness:
            words += ["--harness", self.harness]
        return shlex.join(words)


@dataclass(frozen=True)
class Script:
    text: str
    scenario: ScenarioText
    is_shared: bool
    line_map: str  # The statement that holds it.

    def without_line_map(self) -> str:
        """The same whatever comments the spec has."""
        return self.text.replace(self.line_map, "")


def way_between(start: Path, end: Path) -> str:
    """Without links, as a script finds its own folder."""
    return Path(os.path.relpath(end.resolve(), start.resolve())).as_posix()


def users_imports(plan: Plan) -> set[tuple[str, str]]:
    """Names that the spec's code binds, but only ever to the same import."""
    pieces = plan.spec.code
    return {
        pair
        for code in pieces
        for pair in code.imports
        if all(pair in other.imports for other in pieces if pair[0] in other.defines)
    }


def render(spec: Spec, origin: Origin) -> Script:
    form, all_code = origin.form(spec), parts_of(spec, Code)
    defined = {name for code in all_code for name in code.defines}
    # Which names are free depends on the fragments, and those on the plan.
    draft = make_plan(spec, Names(defined))
    plugins = {symbol: link_plugin(plugin) for symbol, plugin in draft.plugins.items()}
    used = {"map_lines", *draft.symbols}.union(*(linked.symbols for linked in plugins.values()))
    symbols = ["main", *sorted(used - plugins.keys())]
    fragments = fragments_for(symbols) if form == "inline" else []
    values = {"is_shared": not fragments, "command": origin.command(form)}
    if not fragments:
        stamp = zlib.crc32(shared_harness().encode())
        values |= {"file": SHARED_FILE, "stamp": stamp, "depth": origin.depth}
    ending = parse_fragment("", laid_out("ending.py.j2", members=["main"], **values))
    ours = names_in([*fragments, ending]) | {"sys"} | {*symbols, *plugins}
    ours |= {name for linked in plugins.values() for name in global_names(linked.text("_", "_"))[1]}
    names = Names(ours | defined)
    plan, entry = make_plan(spec, names), names.fresh("scenario")
    if len(spec.variants) > 1:
        plan.scenario.fields["spec"] = origin.spec

    theirs = {name for code in spec.code for name in code.defines} | defined & {*symbols, *plugins}
    same = users_imports(plan) & {pair for f in (*fragments, ending) for pair in f.imports}
    clashes = sorted(theirs & ours - {name for name, _ in same})
    renames = {name: names.fresh(name) for name in clashes}
    present = {(name, name) for name in ("os", "sys", *plan.provided) if name not in renames}

    local = {symbol: renames.get(symbol, symbol) for symbol in (*symbols, *plugins)}
    members = [k if k == local[k] else f"{k} as {local[k]}" for k in sorted(symbols)]
    last = parse_fragment("", laid_out("ending.py.j2", members=members, **values))
    futures = sorted({*plan.futures}.union(*(linked.futures for linked in plugins.values())))
    text = laid_out(
        "script.py.j2",
        plan=plan,
        spec=spec,
        origin=origin,
        entry=entry,
        local=local,
        futures=futures,
        **values,
    )
    text = formatted(text, SCENARIO_WIDTH)
    added = [
        formatted(rename_globals(linked.text(names.fresh(f"load_{symbol}"), symbol), renames))
        for symbol, linked in plugins.items()
    ]
    line_map = formatted(f"{local['map_lines']}(__file__, {literal(line_map_of(plan, text))})")
    needs = {local[k]: (homes()[k], k) for k in symbols[1:]}
    # A plug-in needs the builtins that the spec hides.
    imports = import_lines([], set(), renames) if plugins else ""
    scenario = ScenarioText("\n".join([text, imports, *added, line_map]), entry, needs)
    below = [f"{MARKER}\n{HANDS_OFF}\n", import_lines([*fragments, ending], present, renames)]
    below.append(
        (
            sections(fragments, renames)
            if fragments
            else formatted(rename_globals(last.body, renames))
        )
        + "\n"
    )
    below += [piece + "\n" for piece in added]
    start = f"if __name__ == '__main__':\n    sys.exit(main({entry}(), sys.argv[1:]))"
    below += [line_map, formatted(rename_globals(start, renames))]
    return Script("\n".join([text, "", *below]), scenario, not fragments, line_map)

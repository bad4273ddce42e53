"""Running every case, and the exit code."""

import collections
import contextlib
import gc
import io
import os
import sys
from collections.abc import Iterator

import torch

from .arguments import check_overrides, expand_files, make_parser
from .cases import case_matches, expand_cases
from .devices import describe_environment, open_device
from .lineup import Lineup
from .report import format_pairs, print_table, show_progress
from .results import Result, ResultFile, conclude, is_proof
from .scope import FAILURES, Refusal, Skip, Table, evaluate, explain, wanted
from .session import Session
from .settings import dtype_of


def is_kept(lineup: Lineup) -> bool:
    where = lineup.scenario.get("where")
    if where is None or lineup.scenario.get("load_error"):
        return True
    with contextlib.suppress(Skip):
        open_device(lineup.device)
    try:
        device = torch.device(lineup.device)
    except RuntimeError:
        return True  # To be reported as skipped.
    settings = lineup.scenario.get("settings", {}) | lineup.swept
    scope = lineup.swept | {"device": device}
    scope |= {"dtype": dtype_of(settings, "dtype") or torch.float32} | lineup.params
    if not scope.keys() >= set(wanted(where)):
        scope |= lineup.derive()
    return bool(evaluate(where, scope))


def select_cases(session: Session) -> list[tuple[int, Table, list[str]]]:
    """The number, values and devices of each case that `where` and --case keep."""
    scenario, flags = session.scenario, session.flags
    devices = list(dict.fromkeys(flags.device or scenario.get("devices", ["cpu"])))
    pins = [scenario["variants"][name].get("device") for name in session.variants]
    devices = pins[:1] if all(pins) else devices
    cases = expand_cases(
        scenario.get("params", {}), scenario.get("sweep", []), flags.overrides
    )
    kept = [
        (c, [d for d in devices if is_kept(Lineup(session, 0, c, d))]) for c in cases
    ]
    numbered = enumerate(entry for entry in kept if entry[1])
    return [
        (n, case, on) for n, (case, on) in numbered if case_matches(n, case, flags.case)
    ]


def run_checks(lineup: Lineup, checks: list[str], title: str) -> Iterator[Result]:
    for check in checks:
        show_progress(f"{title}: {check}")
        lineup.session.supervisor.begin(lineup, check)
        for result in lineup.features[check](lineup):
            if "known_failures" in lineup.features:
                lineup.features["known_failures"](lineup, result)
            yield result


def record_of(lineup: Lineup, result: Result) -> Table:
    record: Table = {"case": lineup.case, "device": lineup.device_of(result.variant)}
    if record["device"] != lineup.device:
        record["requested_device"] = lineup.device
        result.settings["device"] = record["device"]
    left_out = ["details", *["environment"] * (not result.environment)]
    return record | {k: v for k, v in vars(result).items() if k not in left_out}


def forget_case() -> None:
    if "torch._dynamo" in sys.modules:
        # Or a later case would meet Dynamo's recompile limit, and run eagerly.
        torch.compiler.reset()
    gc.collect()


def run_cases(
    session: Session, cases: list[tuple[int, Table, list[str]]], file: ResultFile | None
) -> int:
    scenario, flags = session.scenario, session.flags
    unproven = set(flags.check or scenario["checks"])
    # No time is reported without the spec's own proof that the variants agree.
    needed = unproven | (
        {"equivalence"} if unproven & {"timing", "throughput"} else set()
    )
    checks = [check for check in scenario["checks"] if check in needed]
    counts: collections.Counter[str] = collections.Counter()
    # Keeps the collection after each case from walking through all of torch.
    gc.freeze()
    summary = session.features["summary"]() if "timing" in checks else None
    for done, (number, case, devices) in enumerate(cases):
        for device in devices:
            lineup, results = Lineup(session, number, case, device), []
            for result in run_checks(
                lineup, checks, f"case {done + 1} of {len(cases)}"
            ):
                record = record_of(lineup, result)
                for keeper in filter(None, (file, summary, session.supervisor)):
                    keeper.add(record)
                results.append(result)
                counts[result.status] += 1
                if is_proof(record, list(scenario["variants"])):
                    unproven.discard(result.check)
            if results:
                print_table(f"{format_pairs(case)} on {device}".strip(), results)
            session.supervisor.begin(lineup, None)
            del lineup
            forget_case()
    if session.supervisor.is_present:
        show_progress("")
        return 0
    if file:
        file.finish(summary.rows() if summary else [])
    for line in summary.lines() if summary else ():
        print(line)
    code, meaning = conclude(set(counts), unproven, flags.strict)
    tally = ", ".join(f"{count} {status}" for status, count in counts.most_common())
    show_progress("")
    print(f"\n{meaning}: {tally or 'no results'}")
    return code


def open_results(session: Session) -> tuple[Table, ResultFile | None]:
    """Print what this runs on, and start the result file with it."""
    scenario, path = session.scenario, session.flags.json
    for name in session.variants:
        # Loaded now so that versions are known; a failure comes with the results.
        with contextlib.suppress(*FAILURES):
            session.variant(name)
    found = describe_environment(list(scenario.get("modules", {})))
    seed = scenario.get("seed", 0) if session.flags.seed is None else session.flags.seed
    found["seed"] = None if callable(seed) else seed
    if path:
        os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
        with open(path, "wb") as file:
            file.write(
                ResultFile.text(
                    {"format": 1, "spec": scenario["name"], "environment": found}, []
                )
            )
    versions = {"torch": found["torch"], "Python": found["python"]} | found["packages"]
    facts = [f"{name} {version}" for name, version in versions.items()]
    facts += [f"{found['cpu']} ({found['instruction_set']})", *found["gpus"]]
    facts += [f"seed {seed}"] * (not callable(seed))
    print(f"{scenario['name']}: {', '.join(facts)}", flush=True)
    return found, ResultFile(path) if path else None


def main(scenario: Table, features: Table, words: list[str]) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    parser = make_parser(scenario)
    try:
        words = expand_files(words)
    except (OSError, ValueError) as error:
        parser.error(f"cannot read an @FILE: {error}")
    flags = parser.parse_args(words)
    session = Session(scenario, features, flags)
    try:
        check_overrides(scenario, flags.overrides)
        cases = select_cases(session)
    except Refusal as error:
        parser.error(str(error))
    except FAILURES as error:
        print(f"error in `where`: {explain(error)}", file=sys.stderr)
        return 1
    unmatched = [
        f"no {kind} is named {name!r}; choose from {', '.join(scenario[kind + 's'])}"
        for kind in ("variant", "check")
        for name in getattr(flags, kind)
        if name not in scenario[kind + "s"]
    ]
    if not cases:
        unmatched.append("no case is left by `where` and --case")
    if unmatched:
        flags.json = None  # A mistyped filter must not wipe out earlier results.
    if flags.list and not unmatched:
        for number, case, devices in cases:
            print(
                f"case {number}:", format_pairs(case) or "-", "on", ", ".join(devices)
            )
        print("variants:", ", ".join(session.variants))
        print("checks:", ", ".join(flags.check or scenario["checks"]))
        return 0
    try:
        environment, file = ({}, None) if flags.list else open_results(session)
    except OSError as error:
        parser.error(f"cannot write the results: {error}")
    cases = session.supervisor.choose(session, environment, cases)
    if unmatched:
        print(*unmatched, sep="\n", file=sys.stderr)
        return 3
    try:
        return run_cases(session, cases, file)
    except KeyboardInterrupt:
        print("\ninterrupted", file=sys.stderr)
        return 130

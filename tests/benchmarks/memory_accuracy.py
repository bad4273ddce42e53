"""How many planted memory faults `stress/bounds` finds and names, and whether their twins pass."""

import argparse
import contextlib
import multiprocessing
import tempfile
from pathlib import Path

from memory_faults import FAULTS, FORMS, build_library
from support import build_script, read_results, run_script


def run_apart(fault, form, library):
    """As a plain script, with no supervisor. A crash leaves no results."""
    with tempfile.TemporaryDirectory() as folder:
        script = build_script(folder, fault.spec(library, {"stress": {"budget": 600}}, [form]))

        def run():
            with open(Path(folder, "printed"), "w") as log, contextlib.redirect_stdout(log):
                run_script(script, folder=folder)

        (child := multiprocessing.get_context("fork").Process(target=run)).start()
        child.join()
        results = read_results(Path(folder, "results.json"))
    return child.exitcode, {f"{r['check']}/{r['part']}": r for r in results if r["variant"] == form}


def judge(fault, library):
    (right_code, right), (wrong_code, wrong) = (run_apart(fault, form, library) for form in FORMS)
    bounds = wrong.get("stress/bounds", {})
    is_found = bounds.get("status") == "fail"
    alarms = {k: r["reason"] for k, r in right.items() if r["status"] != "pass"}
    print(
        f"{fault.name}: {bounds.get('status')}: {bounds.get('reason')}", *alarms.items(), flush=True
    )
    return {
        "Found by `bounds`": is_found,
        "With the tensor named": is_found and fault.is_named_in(bounds["reason"]),
        "Found by `equivalence`": any(
            r["check"] == "equivalence" and r["status"] in ("fail", "error") for r in wrong.values()
        ),
        "Runs that crashed": bool(right_code) + bool(wrong_code),
        "Twins that did not pass": bool(alarms) or "stress/bounds" not in right,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--split", choices=["tuning", "held-out"], help="only these faults")
    parser.add_argument("--fault", nargs="+", help="only those of these names")
    flags, groups = parser.parse_args(), {}
    with tempfile.TemporaryDirectory() as folder:
        library = build_library(folder)
        for fault in FAULTS:
            split = "held-out" if fault.is_held_out else "tuning"
            if flags.split in (None, split) and fault.name in (flags.fault or [fault.name]):
                group = f"{'C++' if fault.native else 'Triton'}, {split}"
                groups.setdefault(group, []).append(judge(fault, library))
    heads = list(next(iter(groups.values()))[0])
    print(f"\n| | Faults | {' | '.join(heads)} |\n|---|---|{'---|' * len(heads)}")
    for group, rows in groups.items():
        cells = " | ".join(str(sum(row[head] for row in rows)) for head in heads)
        print(f"| {group} | {len(rows)} | {cells} |")


if __name__ == "__main__":
    main()

"""How a worker starts. It is run as a file, by a Python that may have torch alone."""

import importlib.util
import json
import os
import shutil
import signal
import sys
import threading


def die_with_parent(folders: list[str]) -> None:
    while os.read(0, 1):
        pass
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)
    os.killpg(0, signal.SIGKILL)


def load_specgen() -> None:
    """This very copy, whatever the environment has installed."""
    here = os.path.dirname(os.path.realpath(__file__))
    # This folder's modules are not the spec's to import.
    sys.path[:] = [path for path in sys.path if os.path.realpath(path) != here]
    start = os.path.join(os.path.dirname(here), "__init__.py")
    found = importlib.util.spec_from_file_location("specgen", start)
    assert found and found.loader
    sys.modules["specgen"] = importlib.util.module_from_spec(found)
    found.loader.exec_module(sys.modules["specgen"])


if __name__ == "__main__":
    order = json.loads(sys.stdin.buffer.readline())
    if not order["is_peer"]:
        checkouts = filter(None, (one["checkout"] for one in [order, *order["peers"]]))
        folders = [order["store"], *(checkout["scratch"] for checkout in checkouts)]
        folders += order["recording"][1:] if order["recording"] else []  # A file stays.
        name = "specgen-watchdog"  # By which timing knows that it may fork.
        threading.Thread(target=die_with_parent, args=[folders], name=name, daemon=True).start()
    load_specgen()
    sys.exit(importlib.import_module("specgen.running.reporter").work(order))

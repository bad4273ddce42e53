"""A pytest plugin: under xdist, a timed test has the machine to itself."""

import contextlib
import fcntl
import tempfile
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import pytest

ALONE = "specgen_timed"
LOCKS = pytest.StashKey[str]()


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", f"{ALONE}: it is timed, so under xdist no other test runs beside it"
    )


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node: Any) -> None:
    config: pytest.Config = node.config
    if LOCKS not in config.stash:
        folder = tempfile.TemporaryDirectory(prefix="specgen-")
        config.add_cleanup(folder.cleanup)
        config.stash[LOCKS] = folder.name
    node.workerinput[ALONE] = config.stash[LOCKS]


def pytest_report_header(config: pytest.Config) -> list[str]:
    told = "specgen: while a timed spec runs, the other workers wait"
    return [told] if config.pluginmanager.has_plugin("dsession") else []


@contextlib.contextmanager
def turn(folder: Path, is_alone: bool) -> Iterator[None]:
    """One that waits for the floor holds the door, or others could keep it out for ever."""
    folder.mkdir(parents=True, exist_ok=True)  # The worker may be on another machine.
    with open(folder / "floor", "a") as floor:
        with open(folder / "door", "a") as door:
            fcntl.flock(door, fcntl.LOCK_EX)
            fcntl.flock(floor, fcntl.LOCK_EX if is_alone else fcntl.LOCK_SH)
        try:
            yield
        finally:
            fcntl.flock(floor, fcntl.LOCK_UN)  # A process that the test forked has it open too.


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_runtest_protocol(item: pytest.Item) -> Generator[None, None, None]:
    folder = getattr(item.config, "workerinput", {}).get(ALONE)
    is_alone = item.get_closest_marker(ALONE) is not None
    with turn(Path(folder), is_alone) if folder else contextlib.nullcontext():
        yield

"""One worker process, from its start to its end, however that comes."""

import contextlib
import json
import os
import select
import shutil
import signal
import subprocess
import tempfile
import time
import uuid
from collections.abc import Generator
from dataclasses import asdict, dataclass

from ..runtime.remote.exits import describe_exit
from . import worker
from .environments import START_SECONDS, Environment
from .launch import Launch
from .orders import ACTIVITY, Event, Order, Progress


@dataclass(frozen=True)
class Death:
    """How a child ended, and the variant and environment that were running, if any."""

    code: int | None  # None if it timed out.
    variant: str | None
    environment: str
    trial: str  # Set if a check was trying one input among many.

    def describe(self, timeout: float) -> str:
        if self.code is not None:
            return describe_exit(self.code)
        where = f" in {self.environment}" if self.environment else ""
        return f"it hung{where}: no progress for {timeout:g} s (see --timeout)"


def write_order(launch: Launch, activity: int) -> Order:
    """What the worker is told, and what it tells the workers of other environments."""
    os.write(activity, ACTIVITY.pack(0, -1, 0, b""))
    store = os.path.join(tempfile.gettempdir(), f"specgen-{uuid.uuid4().hex}")

    def order_for(place: int, environment: Environment, is_peer: bool) -> Order:
        own = launch.own_scripts.get(environment.name)
        script, scenario = (own.path, own.scenario) if own else (launch.script, launch.scenario)
        return Order(
            script=str(script),
            source=scenario.text,
            entry=scenario.entry,
            needs=scenario.needs,
            args=launch.args,
            activity=activity,
            store=store,
            place=place,
            environment=environment.name,
            command=[environment.python, worker.__file__],
            variables=environment.all_variables(),
            is_peer=is_peer,
            checkout=asdict(environment.checkout) if environment.checkout else None,
            writes_bytecode=not launch.leaves_no_trace,
            terms=asdict(launch.terms),
            wants_facts=launch.wants_facts,
            rehearses=launch.rehearses,
            captures=launch.captures,
        )

    order = order_for(max(0, len(launch.compared) - 1), launch.environment, is_peer=False)
    order["peers"], order["recording"] = [], None
    if launch.compared and (recording := launch.compared[0].recording):
        order["recording"] = launch.compared[0].name, str(recording.path)
    elif launch.compared:
        os.mkdir(store, 0o700)
        order["peers"] = [order_for(*pair, is_peer=True) for pair in enumerate(launch.compared)]
    return order


def watch_child(
    launch: Launch, progress: Progress, timeout: float, is_quiet: bool
) -> Generator[Event | Death, None, None]:
    """The worker's events, and last its Death. Its whole process group ends with this."""
    reader, writer = os.pipe()
    with tempfile.TemporaryFile() as file, open(reader, "rb", buffering=0) as events:
        order = write_order(launch, activity := file.fileno())
        child = subprocess.Popen(
            order["command"],
            env=order["variables"],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL if is_quiet else None,
            pass_fds=[writer, activity],
            start_new_session=True,
        )
        os.close(writer)
        assert child.stdin
        try:
            child.stdin.write(json.dumps({**order, **progress, "pipe": writer}).encode() + b"\n")
            child.stdin.flush()
            pending, ticks, deadline = b"", 0, time.monotonic() + START_SECONDS
            while time.monotonic() < deadline:
                has_ended = child.poll() is not None
                chunk = events.read(2**20) if select.select([events], [], [], 0.2)[0] else None
                *lines, pending = (pending + (chunk or b"")).split(b"\n")
                yield from map(json.loads, lines)
                if has_ended and not chunk:
                    break
                if chunk == b"":
                    time.sleep(0.02)
                now = ACTIVITY.unpack(os.pread(activity, ACTIVITY.size, 0))[0]
                if now != ticks:
                    ticks, deadline = now, time.monotonic() + timeout
            _, variant, place, trial = ACTIVITY.unpack(os.pread(activity, ACTIVITY.size, 0))
            death = Death(
                child.poll(),
                None if variant < 0 else launch.variants[variant],
                launch.compared[place].name if launch.compared else "",
                trial.rstrip(b"\0").decode(),
            )
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            child.wait()
            shutil.rmtree(order["store"], ignore_errors=True)
            with contextlib.suppress(BrokenPipeError):
                child.stdin.close()
        yield death

"""A process that forks the ranks of its node, and ends them. It has run no work itself.

So a rank that hangs or crashes can be replaced, also under a launcher, and a fork is safe.
"""

import contextlib
import ctypes
import gc
import os
import signal
import sys
import traceback
import warnings
from collections.abc import Callable
from importlib import import_module

from ..core.session import Session
from .member import serve_as_rank
from .wiring import Meeting, hear, link_to, tell


def fork_bound(work: Callable[[], object]) -> int:
    """It dies with this process, and leaves Ctrl-C to that."""
    sys.stdout.flush()
    sys.stderr.flush()
    parent = os.getpid()
    with contextlib.suppress(AttributeError):  # A fork would wait for OpenMP's threads.
        ctypes.CDLL(None).omp_pause_resource_all(1)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        if pid := os.fork():
            return pid
    try:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)  # Not as the parent may handle it.
        ctypes.CDLL(None).prctl(1, signal.SIGKILL)
        with contextlib.suppress(EOFError, ConnectionError):  # The leader has ended.
            if os.getppid() == parent:
                work()
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def end_process(pid: int) -> int:
    """Gives its exit code, which is its own if it had ended."""
    os.kill(pid, signal.SIGKILL)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def keep_ranks(session: Session, meeting: Meeting, own: int | None = None, local: int = 0) -> int:
    """All of them, or its `own`. Gives the exit code of the run."""
    # DDP, DTensor and optimizers import these, which takes seconds. So it is done once.
    for module in ("torch._dynamo", "torch.distributed.tensor"):
        import_module(module)
    gc.freeze()
    link, groups = link_to(meeting), dict[int, dict[int, int]]()

    def start(rank: int, count: int, device: str) -> int:
        def serve() -> None:
            link.close()
            serve_as_rank(session, meeting, rank, count, rank if own is None else local, device)

        return fork_bound(serve)

    while True:
        match hear(link):
            case "start", number, count, device:
                ranks = (rank for rank in range(count) if own in (None, rank))
                groups[number] = {rank: start(rank, count, device) for rank in ranks}
            case "end", number:
                tell(link, {rank: end_process(pid) for rank, pid in groups.pop(number).items()})
            case "exit", code:
                return int(code)

"""What a variant may raise, and how that is told."""

import contextlib
import os
import re
import sys
import traceback
import types
from collections.abc import Iterator

HARNESS_LINE = sys._getframe().f_lineno
LIBRARIES = re.compile(rf"^<|^{re.escape(os.path.dirname(os.__file__))}|\b(site|dist)-packages\b")
COLOURS = re.compile(r"\x1b\[[\d;]*m")
NEEDS_A_GPU = re.compile(
    r"not compiled with CUDA|no NVIDIA driver|No CUDA GPUs|0 active drivers|'CUDA' backend"
    r"|assert .*\bis_cuda|(must|should|[Ee]xpected?).*\b(CUDA|cuda|GPU)\b"
)
GPU_HINT = (
    "this code asks for a GPU; to run on the CPU, it must take its device from its inputs, and"
    " neither launch a kernel nor ask for Triton's driver while it loads"
)
# A stray sys.exit(0) in a variant must not end the run as a success.
FAILURES = (Exception, SystemExit)
LINE_MAPS: dict[str, dict[str, list[tuple[int, int]]]] = {}


class Skip(Exception):
    """A device or package is absent, or the part does not apply."""


class Refusal(Exception):
    """An error whose message says it all."""


class Crash(Refusal):
    """This work killed or hung an earlier process."""


class Limit(Refusal):
    """The harness's own work failed, which tells nothing of the variant."""


def is_specgens(frame: types.FrameType, line: int) -> bool:
    if frame.f_globals is globals():
        return line >= HARNESS_LINE
    home = frame.f_globals.get("__package__") or ""
    return bool(__package__ and home.startswith(__package__.removesuffix("core")))


def is_users(frame: types.FrameType, line: int) -> bool:
    is_library = frame.f_globals is not globals() and LIBRARIES.search(frame.f_code.co_filename)
    return not (is_library or is_specgens(frame, line))


def map_lines(script: str, runs: dict[str, str]) -> None:
    """Tells where a script's lines stand in the spec. `21:6` holds from 21 on, until `25:0`."""
    LINE_MAPS[script] = {
        file: [(int(word.partition(":")[0]), int(word.partition(":")[2])) for word in text.split()]
        for file, text in runs.items()
    }


def source_of(file: str, line: int) -> str:
    """As the user would look it up."""
    for source, runs in LINE_MAPS.get(file, {}).items():
        start, first = max((run for run in runs if run[0] <= line), default=(0, 0))
        if first:
            return f"{source}:{first + line - start}"
    return f"{os.path.basename(file)}:{line}"


def explain(error: BaseException) -> str:
    """The error, and the last line that it passed in the file that was called."""
    if isinstance(error, (Skip, Refusal)):
        return str(error)
    text = "\n".join(f"{type(error).__name__}: {error}".strip().splitlines()[:12])
    text = COLOURS.sub("", text)  # As the ONNX exporter's, which reports would show as codes.
    steps = traceback.walk_tb(error.__traceback__)
    own = traceback.StackSummary.extract(step for step in steps if is_users(*step))
    for frame in [frame for frame in own if frame.filename == own[0].filename][-1:]:
        text += f"\n{source_of(frame.filename, frame.lineno or 0)}: {frame.line}"
    last = "".join(traceback.format_tb(error.__traceback__, -1))
    has_gpu = "torch" not in sys.modules or sys.modules["torch"].cuda.is_initialized()
    return f"{text}\n{GPU_HINT}" if NEEDS_A_GPU.search(text + last) and not has_gpu else text


def as_told(error: BaseException) -> Exception:
    """One with the same status and words, which another process can raise."""
    kind = next((kind for kind in (Skip, Limit, Crash) if isinstance(error, kind)), Refusal)
    return kind(explain(error))


@contextlib.contextmanager
def own_work(what: str) -> Iterator[None]:
    try:
        yield
    except (Skip, Refusal):
        raise
    except Exception as error:
        if any(is_users(*step) for step in traceback.walk_tb(error.__traceback__)):
            raise
        cause = explain(error).splitlines()[0]
        raise Limit(
            f"specgen could not {what}, which is no fault of the variant: {cause}"
        ) from None


def released(error: BaseException) -> BaseException:
    """One that is kept must not keep its frames' tensors: it may be for lack of memory."""
    traceback.clear_frames(error.__traceback__)
    if error.__context__:
        released(error.__context__)
    return error


def skip_if_absent(error: BaseException, modules: dict[str, str]) -> BaseException:
    """A module that the spec imports may be absent; one that fails to load is broken."""
    if isinstance(error, ModuleNotFoundError) and error.name in modules:
        folders = (os.path.abspath(path) for path in sys.path if not LIBRARIES.search(path))
        searched = ", ".join(dict.fromkeys(filter(os.path.isdir, folders)))
        hint = f"nor is it in {searched}; install it, or list its folder under `path` in the spec"
        return Skip(f"{error.name} is not installed: {modules[error.name] or hint}")
    return error

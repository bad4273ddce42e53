"""Work on other CUDA streams, which events and graphs see only if it is tied to their own."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch


@contextlib.contextmanager
def side_streams_after(start: torch.cuda.Event) -> Iterator[Callable[[], None]]:
    """Each stream that Python turns to waits for `start`. Gives what makes this one wait for them.

    They are noted on the way, as a call may take a new stream each time.
    """
    own = torch.cuda.current_stream()
    seen = {own}

    def noting_stream(switch: Callable[[Any], Any]) -> Callable[[Any], Any]:
        @functools.wraps(switch)
        def switch_to(stream: Any) -> Any:
            if stream is not None and stream not in seen:
                seen.add(stream)
                start.wait(stream)
            return switch(stream)

        return switch_to

    def join() -> None:
        for stream in seen - {own}:
            own.wait_stream(stream)

    with contextlib.ExitStack() as stack:
        # `with torch.cuda.stream(s)` goes through the first, and `with s` through the second.
        for holder, name in ((torch.cuda, "set_stream"), (torch.cuda.Stream, "__enter__")):
            stack.callback(setattr, holder, name, switch := getattr(holder, name))
            setattr(holder, name, noting_stream(switch))
        yield join

"""How a process ended, in words. Needs no torch."""

import signal


def describe_exit(code: int) -> str:
    if code == -signal.SIGKILL:
        return "the process was killed (SIGKILL), most likely for lack of memory"
    if code < 0:
        name = signal.Signals(-code).name
        return f"the process crashed: {signal.strsignal(-code)} ({name})"
    return f"the process exited with code {code}"

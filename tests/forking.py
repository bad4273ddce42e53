"""Starts Python children as forks of a server that has torch loaded, which saves seconds each.

`install` replaces subprocess.Popen, here and in every such child. A command that a fork could not
run faithfully starts as usual, and so does everything in a test that is marked `real_start`.
"""

import atexit
import contextlib
import fcntl
import gc
import json
import os
import re
import runpy
import select
import signal
import socket
import subprocess
import sys
import tempfile
import traceback

from support import hide_other_tests

RealPopen = subprocess.Popen
READ_AT_START = re.compile(
    "OMP_|PYTHON(?!PATH)|LD_|MALLOC|TORCH(?!INDUCTOR_CACHE_DIR)|MKL|ATEN|TMPDIR"
)


def start_up_variables(variables):
    return {name: value for name, value in variables.items() if READ_AT_START.match(name)}


class ForkedPopen(RealPopen):
    address = variables = link = None

    def _execute_child(self, args, executable, preexec_fn, close_fds, pass_fds, cwd, env, *rest):
        words = [args] if isinstance(args, (str, bytes, os.PathLike)) else list(map(str, args))
        variables = dict(os.environ if env is None else env)
        is_plain = words[0] == sys.executable and len(words) > 1 and not preexec_fn
        is_plain = is_plain and (
            words[1][0] != "-" or words[1:3] == ["-m", "specgen"] or words[1] == "-c"
        )
        if not is_plain or start_up_variables(variables) != self.variables:
            return super()._execute_child(
                args, executable, preexec_fn, close_fds, pass_fds, cwd, env, *rest
            )
        pipes, is_leader = rest[3:9], rest[14]
        streams = {0: pipes[0], 1: pipes[3], 2: pipes[5]}
        files = {n: n if fd == -1 else fd for n, fd in streams.items()} | {n: n for n in pass_fds}
        request = {
            "words": words[1:],
            "variables": variables,
            "folder": os.path.abspath(cwd or "."),
            "numbers": list(files),
            "group": 0 if is_leader else os.getpgrp(),
        }
        self.link = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self.link.connect(self.address)
        socket.send_fds(self.link, [json.dumps(request).encode()], list(files.values()))
        self.pid = int(self.link.recv(32))
        self._close_pipe_fds(*pipes)

    def poll(self):
        if not self.link:
            return super().poll()
        with contextlib.suppress(subprocess.TimeoutExpired):
            return self.wait(0)

    def wait(self, timeout=None):
        if not self.link:
            return super().wait(timeout)
        if self.returncode is None:
            if not select.select([self.link], [], [], timeout and max(timeout, 0))[0]:
                raise subprocess.TimeoutExpired(self.args, timeout)
            self.returncode = int(self.link.recv(32))
            self.link.close()
        return self.returncode


def install(address):
    ForkedPopen.address, ForkedPopen.variables = address, start_up_variables(os.environ)
    subprocess.Popen = ForkedPopen


@contextlib.contextmanager
def server():
    with tempfile.TemporaryDirectory() as folder:
        address = os.path.join(folder, "socket")
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
            listener.bind(address)
            listener.listen()
            command = [sys.executable, __file__, str(listener.fileno())]
            process = RealPopen(command, pass_fds=[listener.fileno()], stdin=subprocess.PIPE)
        with process:  # It ends with its input.
            install(address)
            yield


def run_as_python(words):
    if words[0] == "-m":
        sys.argv, sys.path[0] = words[1:], os.getcwd()
        runpy.run_module(words[1], run_name="__main__", alter_sys=True)
    elif words[0] == "-c":
        sys.argv, sys.path[0] = ["-c", *words[2:]], ""
        exec(words[1], {"__name__": "__main__"})
    else:
        sys.argv, sys.path[0] = words, os.path.dirname(os.path.realpath(words[0]))
        runpy.run_path(os.path.abspath(words[0]), run_name="__main__")


def become_child(request, files):
    spare = [fcntl.fcntl(fd, fcntl.F_DUPFD, 500) for fd in files]
    for fd in files:
        os.close(fd)
    for fd, number in zip(spare, request["numbers"], strict=True):
        os.dup2(fd, number)
        os.close(fd)
    os.chdir(request["folder"])
    os.environ.clear()
    os.environ.update(request["variables"])
    sys.path[1:1] = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    sys.stdin, sys.stdout = open(0, closefd=False), open(1, "w", closefd=False)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    code = 0
    try:
        run_as_python(request["words"])
    except SystemExit as stop:
        code = stop.code or 0
        if not isinstance(code, int):
            print(code, file=sys.stderr)
            code = 1
    except BaseException:
        traceback.print_exc()
        code = 1
    atexit._run_exitfuncs()
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError):
            stream.flush()
    os._exit(code)


def watch(link):
    """Between the server and the child, since only a parent learns an exit code."""
    message, files, _, _ = socket.recv_fds(link, 2**20, 16)
    request = json.loads(message)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    if not (pid := os.fork()):
        os.setpgid(0, request["group"])
        link.send(str(os.getpid()).encode())
        link.close()
        become_child(request, files)
    for fd in files:
        os.close(fd)
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    with contextlib.suppress(OSError):
        link.send(str(code).encode())
    os._exit(0)


def serve(listener):
    install(listener.getsockname())
    hide_other_tests()
    # No operator may run here: a fork cannot use the thread pool that it would start.
    import torch._dynamo  # noqa: F401

    import specgen.cli  # noqa: F401
    import specgen.running.reporter  # noqa: F401

    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while listener in select.select([listener, 0], [], [])[0]:
        with listener.accept()[0] as link:
            if not os.fork():
                listener.close()
                watch(link)


if __name__ == "__main__":
    serve(socket.socket(fileno=int(sys.argv[1])))

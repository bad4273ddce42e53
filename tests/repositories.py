"""Real git repositories, of a small library with a spec beside it."""

import subprocess
from pathlib import Path

from support import write_spec

SPEC = """
path: [../src]
imports: [from mylib import work]
inputs: {x: [64]}
call: work(x)
checks: {timing: {budget: 0.05}}
"""


def library(expression="F.gelu(x)", seconds=0):
    lines = ["import time", "import torch.nn.functional as F", "", "def work(x):"]
    return "\n".join([*lines, f"    time.sleep({seconds})", f"    return {expression}", ""])


class Repository:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.git("init", "-b", "main")
        self.git("config", "user.name", "test")
        self.git("config", "user.email", "test@example.invalid")

    def git(self, *words):
        done = subprocess.run(["git", *words], cwd=self.folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def write(self, files):
        for name, text in files.items():
            write_spec(self.folder, text, name)

    def commit(self, files, message="change"):
        self.write(files)
        self.git("add", "-A")
        self.git("commit", "--allow-empty", "-m", message)
        return self.git("rev-parse", "HEAD")

    def contents(self):
        """With all that is in .git."""
        paths = self.folder.rglob("*")
        return {path: path.is_file() and path.read_bytes() for path in paths}

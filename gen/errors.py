"""Errors that end a command with a message and an exit code, and no traceback."""


class Fault(Exception):
    exit_code = 1


class UsageFault(Fault):
    exit_code = 2


class NothingMatched(Fault):
    exit_code = 3

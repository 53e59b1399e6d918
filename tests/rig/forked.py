"""Runs a `contrun` command in a fork of a process that has done its imports, which are most of its cost.

It is the real command in a process of its own, and all that it starts is started as usual.
"""

import multiprocessing
import os
import pkgutil
import subprocess
import sys
import tempfile
import time
from functools import cache
from pathlib import Path

import contrun

_READ_AT_START = ("PYTHON", "LANG", "LC_", "LD_PRELOAD")
_NOT_PRELOADED = ("contrun.__main__", "contrun.views.top")


def suits(argv, env):
    """Whether the command would start just as this process did."""

    ours = argv[0] == str(Path(sys.executable).with_name("contrun"))
    return ours and all(
        os.environ.get(name) == value for name, value in env.items() if name.startswith(_READ_AT_START)
    )


@cache
def _context():
    modules = [one.name for one in pkgutil.walk_packages(contrun.__path__, "contrun.")]
    context = multiprocessing.get_context("forkserver")
    wanted = [name for name in modules if not name.startswith(_NOT_PRELOADED)]
    context.set_forkserver_preload([__name__, "pytest", "docker", *wanted])
    return context


def _command(argv, env, cwd, folder):
    os.setsid()
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    time.tzset()
    for number, mode in enumerate(("rb", "ab", "ab")):
        with open(f"{folder}/{number}", mode) as file:
            os.dup2(file.fileno(), number)
    sys.argv, sys.stdin = argv, open(0, closefd=False)  # noqa: SIM115
    from contrun.cli import main

    main()


def run(argv, env, cwd, input, timeout):
    """The exit code, stdout and stderr."""
    with tempfile.TemporaryDirectory(prefix="contrun-command-") as folder:
        Path(folder, "0").write_bytes(input or b"")
        process = _context().Process(target=_command, args=(argv, env, cwd, folder))
        process.start()
        try:
            process.join(timeout)
            if process.exitcode is None:
                raise subprocess.TimeoutExpired(argv, timeout)
        finally:
            process.kill()
            process.join()
        return process.exitcode, Path(folder, "1").read_bytes(), Path(folder, "2").read_bytes()

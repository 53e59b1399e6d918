"""Jobs that a test steers through files in the work folder, and ways to watch their commands."""

import os
import select

from tests.rig.polling import eventually


def gate(name="go"):
    """A shell command that waits until the test calls `release`."""
    return f'until [ -e "$CONTRUN_WORK/{name}" ]; do sleep 0.1; done'


def release(contrun, run, name="go"):
    (contrun.path(run) / name).touch()


def job_file(contrun, run, name):
    """The text of a file in the work folder, once the job has put something there."""
    path = contrun.path(run) / name
    return eventually(lambda: path.exists() and path.read_text(), f"the job to write {name}")


def read_until(pipe, wanted):
    """Read a pipe until `wanted` has come, and return all that came."""
    seen = bytearray()

    def arrived():
        while wanted not in seen and select.select([pipe], [], [], 0)[0]:
            chunk = os.read(pipe.fileno(), 1 << 16)
            if not chunk:
                raise EOFError(f"the pipe closed before {wanted!r}, after {bytes(seen[-2000:])!r}")
            seen.extend(chunk)
        assert wanted in seen, bytes(seen[-2000:])
        return True

    eventually(arrived, repr(wanted))
    return bytes(seen)


def refused(contrun, *args, code=1):
    """Run a command that must be refused with a fix and leave nothing behind. Returns the message."""
    done = contrun(*args, code=code)
    assert done.stdout == ""
    assert "fix:" in done.stderr
    assert contrun.json("ps", "-a", "--json") == []
    eventually(lambda: not contrun.processes(), "contrun's processes to end")
    assert contrun.containers() == []
    for folder in ("runs", "submissions", "active"):
        assert list(contrun.home.glob(f"{folder}/*")) == []
    return done.stderr

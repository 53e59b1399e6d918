"""Jobs and processes that the tests of the queue and the cards look at."""

from contextlib import suppress

import psutil

UNTIL_TOLD = 'echo started; until [ -e "$CONTRUN_WORK/done" ]; do sleep 0.1; done'


def finish(contrun, run, code=0):
    """End a job that waits for the file `done`, and return its record."""
    (contrun.path(run) / "done").touch()
    return contrun.wait(run, code)


def samplers():
    """The live probe children of the test's own process."""
    found = []
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            found += [child] if "sampler.py" in " ".join(child.cmdline()) else []
    return found

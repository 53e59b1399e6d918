"""Real faults for a trainer to meet, one in each attempt. For Python 2.7 and 3.

FAULTS is a list such as `crash@15 hang@25`: attempt N meets the Nth, at that step.
"""

import os
import resource
import signal
import threading
import time

_PLAN = os.environ.get("FAULTS", "").split()
_MINE = _PLAN[int(os.environ["CONTRUN_ATTEMPT"]) - 1 :][:1]


def meet(step):
    """Call it after each step, before any save."""
    for kind, at in (one.split("@") for one in _MINE):
        if step == int(at):
            globals()[kind]()


def crash():
    raise RuntimeError("a passing fault")


def hang():
    lock = threading.Lock()
    lock.acquire()
    lock.acquire()


def tear():
    """The kernel kills the job inside the library's own write, once the file has 1,000 bytes."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))


def oom():
    hoard = []
    while True:
        hoard.append(b"x" * (32 << 20))


def wait():
    """Stay alive until something from outside ends the attempt."""
    print("waiting to be ended")
    while True:
        with open("alive", "w") as file:
            file.write(str(time.time()))
        time.sleep(0.2)

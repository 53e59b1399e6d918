"""healthy: a ctypes call waits on a native semaphore until its deadline, then training goes on."""

import ctypes
import os
import time

PATIENCE = float(os.environ.get("PATIENCE", "3"))

libc = ctypes.CDLL(None)
semaphore = (ctypes.c_long * 4)()
libc.sem_init(semaphore, 0, 0)


def wait_for_better_plan(seconds):
    deadline = time.time() + seconds
    timespec = (ctypes.c_long * 2)(int(deadline), int(deadline % 1 * 1e9))
    return libc.sem_timedwait(semaphore, timespec) == 0


for step in range(1, 7):
    print(f"step {step} loss {2.5 / step:.4f}", flush=True)
    if step == 3 and not wait_for_better_plan(17 * PATIENCE):
        print("planner out of time, keeping the current plan", flush=True)

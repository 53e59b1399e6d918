"""deadlock: a ctypes wrapper returns early without unlocking the simulator's native mutex."""

import ctypes
import os
import time

PATIENCE = float(os.environ.get("PATIENCE", "3"))

libc = ctypes.CDLL(None)
mutex = (ctypes.c_long * 8)()
libc.pthread_mutex_init(mutex, None)


def simulate(action):
    libc.pthread_mutex_lock(mutex)  # stuck
    time.sleep(0.1 * PATIENCE)
    if abs(action) > 1:
        return -1.0
    libc.pthread_mutex_unlock(mutex)
    return 1 - action**2


for step, action in enumerate([0.1, -0.4, 0.7, 1.3, 0.2, 0.0], 1):
    reward = simulate(action)  # stuck
    print(f"step {step} reward {reward:.3f}", flush=True)

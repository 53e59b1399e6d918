"""deadlock: `recv()` from a worker that crashed, beside a thread that sleeps"""

import multiprocessing
import os
import threading
import time

from training import train


def tick():
    while True:
        time.sleep(0.5)


ours, theirs = multiprocessing.Pipe()
multiprocessing.get_context("fork").Process(target=lambda: os.kill(os.getpid(), 9)).start()
threading.Thread(target=tick, daemon=True).start()
train()
ours.recv()  # stuck

"""healthy: an online learner waits on a stop event until its next scheduled refit"""

import os
import signal
import threading
import time

PATIENCE = float(os.environ.get("PATIENCE", "3"))
stopping = threading.Event()
signal.signal(signal.SIGTERM, lambda *_: stopping.set())


def refit(window):
    for step in range(window * 5 + 1, window * 5 + 6):
        time.sleep(0.05 * PATIENCE)
        print(f"step {step} loss {1 / step:.4f}", flush=True)


refit(0)
for window in (1, 2):
    if stopping.wait(7 * PATIENCE):
        break
    refit(window)

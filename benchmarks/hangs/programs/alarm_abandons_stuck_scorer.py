"""healthy: an alarm breaks a wait for an optional scorer that never answers"""

import os
import queue
import signal
import time

PATIENCE = float(os.environ.get("PATIENCE", "3"))


def give_up(signum, frame):
    raise TimeoutError


signal.signal(signal.SIGALRM, give_up)
answers = queue.Queue()
for epoch in range(1, 7):
    time.sleep(0.1 * PATIENCE)
    print(f"epoch {epoch} loss {2 / epoch:.4f}", flush=True)
    if epoch == 4:
        signal.setitimer(signal.ITIMER_REAL, 5 * PATIENCE)
        try:
            print("score", answers.get())
        except TimeoutError:
            print("scorer timed out, going on without it", flush=True)
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)

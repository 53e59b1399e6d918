"""healthy: a trial is stopped by signal for its turn off and a timer resumes it while the parent joins."""

import multiprocessing as mp
import os
import signal
import threading
import time

PATIENCE = float(os.environ.get("PATIENCE", "3"))


def trial(halfway):
    for step in range(1, 11):
        print(f"step {step} loss {1.6 / step:.4f}", flush=True)
        if step == 4:
            halfway.set()
        time.sleep(0.2 * PATIENCE)


if __name__ == "__main__":
    halfway = mp.Event()
    member = mp.Process(target=trial, args=(halfway,))
    member.start()
    halfway.wait()
    os.kill(member.pid, signal.SIGSTOP)
    threading.Timer(11 * PATIENCE, os.kill, (member.pid, signal.SIGCONT)).start()
    member.join()

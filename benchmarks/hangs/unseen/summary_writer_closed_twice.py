"""deadlock: an exit handler flushes a summary writer whose thread has already been stopped"""

import atexit
import os
import queue
import threading
import time

PATIENCE = float(os.environ.get("PATIENCE", "3"))
events = queue.Queue()


def write_events():
    with open("events.txt", "w") as out:
        for event in iter(events.get, None):
            print(event, file=out, flush=True)
            events.task_done()
    events.task_done()


def close():
    events.put(None)
    events.join()  # stuck


threading.Thread(target=write_events, daemon=True).start()
atexit.register(close)
for step in range(1, 11):
    time.sleep(0.05 * PATIENCE)
    events.put((step, 1 / step))
    print(f"step {step} loss {1 / step:.4f}", flush=True)
close()
print("training finished", flush=True)

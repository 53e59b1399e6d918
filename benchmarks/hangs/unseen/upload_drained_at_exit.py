"""healthy: an exit handler waits for throttled artifact uploads to finish"""

import atexit
import os
import queue
import threading
import time

PATIENCE = float(os.environ.get("PATIENCE", "3"))
uploads = queue.Queue()


def upload():
    while True:
        for _ in range(uploads.get()):
            time.sleep(0.3 * PATIENCE)
        uploads.task_done()


threading.Thread(target=upload, daemon=True).start()
atexit.register(uploads.join)
for epoch in range(1, 6):
    time.sleep(0.1 * PATIENCE)
    print(f"epoch {epoch} loss {1 / epoch:.4f}", flush=True)
uploads.put(20)
print("training finished, syncing 1 artifact", flush=True)

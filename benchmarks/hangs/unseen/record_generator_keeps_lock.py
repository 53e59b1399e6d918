"""deadlock: validation reads a record store whose lock a suspended training generator holds"""

import os
import threading
import time

PATIENCE = float(os.environ.get("PATIENCE", "3"))


class RecordStore:
    def __init__(self):
        self.lock = threading.Lock()

    def read(self, start, stop):
        with self.lock:  # stuck
            yield from range(start, stop)


store = RecordStore()
for step in store.read(1, 100):
    time.sleep(0.05 * PATIENCE)
    print(f"step {step} loss {4 / (step + 2):.4f}", flush=True)
    if step % 12 == 0:
        held_out = list(store.read(100, 120))  # stuck
        print("validated on", len(held_out), flush=True)

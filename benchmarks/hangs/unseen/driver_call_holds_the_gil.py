"""healthy: a native driver call keeps the GIL for a long time while the prefetch thread waits for it."""

import ctypes
import os
import queue
import threading

PATIENCE = float(os.environ.get("PATIENCE", "3"))

driver = ctypes.PyDLL(None)
batches = queue.Queue(2)


def prefetch():
    for index in range(1, 9):
        batches.put(index)
    batches.put(None)


threading.Thread(target=prefetch).start()
for step in iter(batches.get, None):
    print(f"step {step} loss {1.1 / step:.4f}", flush=True)
    if step == 4:
        driver.usleep(int(14 * PATIENCE * 1e6))

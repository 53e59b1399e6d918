"""healthy: readers wait on a condition without a timeout while the retrieval index is rebuilt."""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

PATIENCE = float(os.environ.get("PATIENCE", "3"))

changed = threading.Condition()
index = {"rebuilding": False, "version": 1}


def rebuild():
    time.sleep(22 * PATIENCE)
    with changed:
        index.update(rebuilding=False, version=2)
        changed.notify_all()


def retrieve(query):
    with changed:
        changed.wait_for(lambda: not index["rebuilding"])
        return query * index["version"]


with ThreadPoolExecutor(3) as readers:
    for step in range(1, 7):
        if step == 4:
            index["rebuilding"] = True
            threading.Thread(target=rebuild, daemon=True).start()
        hits = sum(readers.map(retrieve, range(6)))
        print(f"step {step} loss {15 / hits / step:.4f}", flush=True)

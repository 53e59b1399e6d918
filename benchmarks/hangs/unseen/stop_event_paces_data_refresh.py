"""healthy: the main thread polls a future with short timeouts while a worker paces itself on an event."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor, wait

PATIENCE = float(os.environ.get("PATIENCE", "3"))

stop = threading.Event()


def refresh(pages):
    rows = []
    while len(rows) < pages and not stop.wait(0.5 * PATIENCE):
        rows.append(len(rows))
    return rows


for step in range(1, 5):
    print(f"step {step} loss {1.3 / step:.4f}", flush=True)
with ThreadPoolExecutor(1) as pool:
    future = pool.submit(refresh, 12)
    while not future.done():
        wait([future], timeout=0.1 * PATIENCE)
print(f"refreshed {len(future.result())} pages", flush=True)

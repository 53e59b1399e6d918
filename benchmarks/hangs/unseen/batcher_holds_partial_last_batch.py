"""hung: a micro-batcher only runs full batches, so the last futures are waited on for ever."""

import os
import queue
import threading
import time
from concurrent.futures import Future, wait

PATIENCE = float(os.environ.get("PATIENCE", "3"))

requests = queue.Queue()


def batcher():
    while True:
        batch = [requests.get() for _ in range(4)]  # stuck
        time.sleep(0.1 * PATIENCE)
        for future in batch:
            future.set_result(0.8)
        print("scored a batch of 4", flush=True)


threading.Thread(target=batcher, daemon=True).start()
pending = {Future() for _ in range(14)}
for request in pending:
    requests.put(request)
while pending:  # stuck
    _, pending = wait(pending, timeout=PATIENCE)  # stuck
print("all prompts scored", flush=True)

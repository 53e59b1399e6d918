"""hung: the prefetch thread dies on a bad record while a heartbeat thread keeps touching a file"""

import json
import os
import queue
import threading
import time
from pathlib import Path

PATIENCE = float(os.environ.get("PATIENCE", "3"))
batches = queue.Queue(2)


def heartbeat():
    while True:
        Path("heartbeat").write_text(str(time.time()))
        time.sleep(PATIENCE)


def prefetch(lines):
    for line in lines:
        batches.put(json.loads(line))
    batches.put(None)


threading.Thread(target=heartbeat, daemon=True).start()
threading.Thread(target=prefetch, args=(['{"x": 1}'] * 9 + ['{"x": '],), daemon=True).start()
step = 0
while batches.get() is not None:  # stuck
    step += 1
    time.sleep(0.05 * PATIENCE)
    print(f"step {step} loss {1 / step:.4f}", flush=True)

"""deadlock: a preprocessing thread skips a bad sample without calling task_done"""

import os
import queue
import threading
import time

PATIENCE = float(os.environ.get("PATIENCE", "3"))
todo, ready = queue.Queue(), []


def preprocess():
    while True:
        index = todo.get()  # stuck
        if index == 27:
            print(f"skipping truncated image {index}", flush=True)
            continue
        time.sleep(0.02 * PATIENCE)
        ready.append(index)
        todo.task_done()


for _ in range(4):
    threading.Thread(target=preprocess, daemon=True).start()
for epoch in range(1, 6):
    for index in range(epoch * 8 - 8, epoch * 8):
        todo.put(index)
    todo.join()  # stuck
    print(f"epoch {epoch} loss {8 / len(ready):.4f}", flush=True)

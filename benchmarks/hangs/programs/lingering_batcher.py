"""healthy: `Queue.get()` on a batcher that flushes on a timer"""

import queue
import threading
import time

from training import PATIENCE, train

samples, batches = queue.Queue(), queue.Queue()


def collate():
    batch, due = [], time.time() + 5 * PATIENCE
    while time.time() < due:
        try:
            batch.append(samples.get(timeout=PATIENCE / 10))
        except queue.Empty:
            continue
    batches.put(batch)


train()
samples.put("the last, odd sample")
threading.Thread(target=collate, daemon=True).start()
batches.get()
train(5)

"""healthy: `Queue.get()` on a producer that polls"""

import queue
import threading
import time

from training import PATIENCE, train

batches = queue.Queue()


def deliver():
    batches.put("batch")


def produce():
    for _ in range(20):
        time.sleep(PATIENCE / 4)
    deliver()


train()
threading.Thread(target=produce, daemon=True).start()
batches.get()
train(5)

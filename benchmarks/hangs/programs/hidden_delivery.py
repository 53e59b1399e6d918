"""healthy: a thread that only seems to log hands over the next shard"""

import queue
import threading
import time

from training import PATIENCE, train


class Shards:
    def __init__(self):
        self.ready, self.due = queue.Queue(), time.time() + 5 * PATIENCE

    def info(self):
        if time.time() > self.due:
            self.ready.put("shard")


def telemetry(log):
    while True:
        time.sleep(PATIENCE / 5)
        log.info()


train()
shards = Shards()
threading.Thread(target=telemetry, args=(shards,), name="keepalive", daemon=True).start()
shards.ready.get()
train(5)

"""deadlock: one thread formats a locked meter in a log call while the other logs with the meter locked."""

import logging
import os
import threading
import time

PATIENCE = float(os.environ.get("PATIENCE", "3"))

logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
log = logging.getLogger("train")


class Meter:
    def __init__(self):
        self.lock = threading.Lock()
        self.values = []

    def __str__(self):
        with self.lock:  # stuck
            return f"{len(self.values)} values"

    def roll_over(self):
        with self.lock:
            threading.Thread(target=report, args=(self,)).start()
            time.sleep(0.5 * PATIENCE)
            log.info("window closed")  # stuck
            self.values.clear()


def report(meter):
    log.info("summary: %s", meter)  # stuck


meter = Meter()
for step in range(1, 11):
    meter.values.append(2 / step)
    log.info("step %d loss %.4f", step, 2 / step)
    time.sleep(0.1 * PATIENCE)
    if step % 5 == 0:
        meter.roll_over()  # stuck

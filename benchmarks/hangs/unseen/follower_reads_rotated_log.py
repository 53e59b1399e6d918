"""hung: a driver follows the training log for its last line, but the log was rotated under it."""

import logging
import logging.handlers
import os
import threading
import time

PATIENCE = float(os.environ.get("PATIENCE", "3"))

log = logging.getLogger("trainer")
log.setLevel(logging.INFO)
log.addHandler(logging.handlers.RotatingFileHandler("train.log", maxBytes=120, backupCount=2))


def train():
    for step in range(1, 10):
        time.sleep(0.1 * PATIENCE)
        log.info("step %d loss %.4f", step, 1.9 / step)
    log.info("finished")


with open("train.log") as stream:
    stream.seek(0, os.SEEK_END)
    threading.Thread(target=train).start()
    while (line := stream.readline()) != "finished\n":  # stuck
        if line:  # stuck
            print(line, end="", flush=True)
        else:  # stuck
            time.sleep(0.2 * PATIENCE)  # stuck

"""healthy: log records are held by a MemoryHandler and only appear sixty steps at a time."""

import logging
import logging.handlers
import os
import time

PATIENCE = float(os.environ.get("PATIENCE", "3"))

log = logging.getLogger("train")
log.setLevel(logging.INFO)
log.addHandler(logging.handlers.MemoryHandler(60, target=logging.StreamHandler()))

print("training for 120 steps", flush=True)
weight = 0.0
for step in range(1, 121):
    time.sleep(0.2 * PATIENCE)
    weight += 0.02 * (1 - weight)
    log.info("step %d loss %.4f", step, (1 - weight) ** 2)
logging.shutdown()

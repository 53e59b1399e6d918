"""healthy: a streaming generator fills its shuffle buffer before giving the first batch"""

import os
import random
import time

PATIENCE = float(os.environ.get("PATIENCE", "3"))


def stream():
    for index in range(200):
        if index % 10 == 0:
            time.sleep(0.9 * PATIENCE)
        yield index


def shuffled(source, size):
    buffer = []
    for item in source:
        buffer.append(item)
        if len(buffer) >= size:
            yield buffer.pop(random.randrange(size))
    yield from buffer


print("opening streaming dataset", flush=True)
for step, _ in enumerate(shuffled(stream(), 170), 1):
    if step % 20 == 0:
        print(f"step {step} loss {20 / step:.4f}", flush=True)

"""healthy: a silent nearest-neighbour evaluation computes in short bursts between slow reads."""

import math
import os
import random
import time

PATIENCE = float(os.environ.get("PATIENCE", "3"))

rng = random.Random(1)


def read_block():
    time.sleep(0.25 * PATIENCE)
    return [[rng.random() for _ in range(16)] for _ in range(300)]


for step in range(1, 5):
    print(f"step {step} loss {0.9 / step:.4f}", flush=True)
queries = read_block()[:20]
nearest = [math.inf] * len(queries)
for _ in range(80):
    block = read_block()
    for index, query in enumerate(queries):
        nearest[index] = min(nearest[index], *(math.dist(query, row) for row in block))
print(f"mean distance {sum(nearest) / len(nearest):.4f}", flush=True)

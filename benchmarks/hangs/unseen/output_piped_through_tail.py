"""healthy: training prints every step, but tail shows nothing until the end."""
# command: python output_piped_through_tail.py | tail -n 5

import os
import random
import time

PATIENCE = float(os.environ.get("PATIENCE", "3"))

rng = random.Random(0)
weight = 0.0
for step in range(1, 61):
    x = rng.uniform(0.5, 1.5)
    error = (weight - 2) * x
    weight -= 0.05 * error * x
    time.sleep(0.3 * PATIENCE)
    print(f"step {step} loss {error**2:.4f}", flush=True)

"""healthy: one trial of a learning-rate search stays at NaN and the later ones converge"""

import math
import os
import time

PATIENCE = float(os.environ.get("PATIENCE", "3"))
results = {}
for trial, rate in enumerate([0.01, 30.0, 0.1, 0.03], 1):
    print(f"trial {trial}/4 lr={rate}", flush=True)
    for step in range(1, 41):
        loss = math.nan if rate > 1 and step > 3 else 2 * math.exp(-min(rate, 0.2) * step)
        print(f"step {step} loss {loss:.4f}", flush=True)
        time.sleep(0.08 * PATIENCE)
    if math.isfinite(loss):
        results[rate] = loss
    time.sleep(2 * PATIENCE)
print("best lr", min(results, key=results.get))

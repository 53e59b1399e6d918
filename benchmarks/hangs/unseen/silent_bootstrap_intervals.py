"""healthy: a long silent bootstrap follows the last training step"""

import os
import random
import statistics
import time

PATIENCE = float(os.environ.get("PATIENCE", "3"))
for step in range(1, 11):
    time.sleep(0.05 * PATIENCE)
    print(f"step {step} loss {1.5 / step:.4f}", flush=True)
scores, means = [random.random() for _ in range(8000)], []
deadline = time.monotonic() + 24 * PATIENCE
while time.monotonic() < deadline:
    began = time.process_time()
    means.append(statistics.fmean(random.choices(scores, k=len(scores))))
    time.sleep(5 * (time.process_time() - began))
print(f"accuracy {statistics.fmean(means):.3f} +- {statistics.stdev(means):.3f}")

"""healthy: mixed precision gives a few NaN losses until the scale settles, then a quiet validation runs."""

import math
import os
import time

PATIENCE = float(os.environ.get("PATIENCE", "3"))

scale = 65536.0
for step in range(1, 25):
    time.sleep(0.15 * PATIENCE)
    loss = math.nan if scale > 8192 else 3 / math.sqrt(step)
    print(f"step {step} loss {loss:.4f} scale {scale:.0f}", flush=True)
    if math.isnan(loss):
        scale /= 2
    elif step % 10 == 0:
        scale *= 2

for _ in range(20):
    time.sleep(0.3 * PATIENCE)
print("validation loss 0.6412", flush=True)

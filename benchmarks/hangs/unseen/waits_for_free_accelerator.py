"""healthy: polls a device query until another user's reservation has run out"""

import os
import subprocess
import time

PATIENCE = float(os.environ.get("PATIENCE", "3"))
reserved_until = time.monotonic() + 22 * PATIENCE


def free_memory():
    reading = "40000" if time.monotonic() > reserved_until else "900"
    return int(subprocess.check_output(["echo", reading]))


print("need 20000 MiB of device memory", flush=True)
while free_memory() < 20000:
    time.sleep(PATIENCE)
for step in range(1, 8):
    time.sleep(0.05 * PATIENCE)
    print(f"step {step} loss {2 / step:.4f}", flush=True)

"""healthy: prints the same pending line for a long time before a remote evaluation starts"""

import os
import time

PATIENCE = float(os.environ.get("PATIENCE", "3"))


def job_state(submitted):
    return "PENDING" if time.monotonic() - submitted < 35 * PATIENCE else "COMPLETED"


for step in range(1, 13):
    time.sleep(0.05 * PATIENCE)
    print(f"step {step} loss {2 / step:.4f}", flush=True)
    if step == 8:
        submitted = time.monotonic()
        while (state := job_state(submitted)) != "COMPLETED":
            print(time.strftime("%H:%M:%S"), "evaluation job is", state, flush=True)
            time.sleep(2 * PATIENCE)

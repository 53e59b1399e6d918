"""healthy: a driver captures the output of a training child and shows it only at the end"""

import os
import subprocess
import sys

PATIENCE = float(os.environ.get("PATIENCE", "3"))
TRAINER = """
import sys, time
for step in range(1, 61):
    time.sleep(float(sys.argv[1]))
    print(f"step {step} loss {3 / step:.4f}", flush=True)
"""
print("running the baseline", flush=True)
command = [sys.executable, "-c", TRAINER, str(0.2 * PATIENCE)]
result = subprocess.run(command, capture_output=True, text=True, check=True)
print("baseline:", result.stdout.splitlines()[-1])

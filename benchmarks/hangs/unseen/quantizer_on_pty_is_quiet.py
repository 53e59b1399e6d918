"""healthy: a quantizer run on a pty calibrates in silence while the parent blocks reading the terminal."""

import contextlib
import os
import pty
import subprocess
import sys
import time

PATIENCE = float(os.environ.get("PATIENCE", "3"))

if sys.argv[1:] == ["quantize"]:
    print("calibrating: ", end="", flush=True)
    for _ in range(24):
        time.sleep(0.5 * PATIENCE)
    print("done")
    sys.exit()

for step in range(1, 5):
    print(f"step {step} loss {1.2 / step:.4f}", flush=True)
master, slave = pty.openpty()
child = subprocess.Popen([sys.executable, __file__, "quantize"], stdin=slave, stdout=slave, stderr=slave)
os.close(slave)
with contextlib.suppress(OSError):
    while chunk := os.read(master, 1024):
        print(chunk.decode(), end="", flush=True)
sys.exit(child.wait())

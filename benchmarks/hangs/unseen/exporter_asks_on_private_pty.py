"""deadlock: an exporter run on a pty for its progress output asks a question that nobody answers."""

import os
import pty
import subprocess
import sys
import time

PATIENCE = float(os.environ.get("PATIENCE", "3"))

if sys.argv[1:] == ["export"]:
    print("tracing the model", flush=True)
    answer = input("model.onnx exists, overwrite? [y/N] ")  # stuck
    sys.exit(answer != "y")

for step in range(1, 6):
    print(f"step {step} loss {0.9 / step:.4f}", flush=True)
    time.sleep(0.1 * PATIENCE)
master, slave = pty.openpty()
child = subprocess.Popen([sys.executable, __file__, "export"], stdin=slave, stdout=slave, stderr=slave)
os.close(slave)
while chunk := os.read(master, 1024):  # stuck
    print(chunk.decode(), end="", flush=True)
child.wait()

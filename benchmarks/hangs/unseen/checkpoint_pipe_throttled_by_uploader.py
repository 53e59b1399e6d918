"""healthy: writing a checkpoint blocks on a full pipe because the uploader is limited in bandwidth."""

import os
import subprocess
import sys
import time

PATIENCE = float(os.environ.get("PATIENCE", "3"))

if sys.argv[1:] == ["upload"]:
    while sys.stdin.buffer.read(65536):
        time.sleep(0.8 * PATIENCE)
    sys.exit()

for step in range(1, 6):
    print(f"step {step} loss {1.8 / step:.4f}", flush=True)
with subprocess.Popen([sys.executable, __file__, "upload"], stdin=subprocess.PIPE) as uploader:
    uploader.stdin.write(bytes(20 * 65536))
print("checkpoint uploaded", flush=True)
sys.exit(uploader.returncode)

"""The jobs of `scripts/gpu-check` without a card. The test makes the stand-in NVML show their work."""

import os
import signal
import sys
import threading
import time
from pathlib import Path

mode, seconds = sys.argv[1], float([*sys.argv, 600][2])
cards = os.environ.get("CUDA_VISIBLE_DEVICES") or "NVIDIA H100 80GB HBM3"
print(f"ready on {len(cards.split(','))} card: {cards}", flush=True)
if mode == "deadlock":
    threading.Event().wait()
elif mode == "oom":
    sys.exit("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 1266.00 GiB.")
elif mode == "train":
    save = Path("saves/step")
    if save.exists():
        print("resumed at", save.read_text())
    elif "KILL_AT" in os.environ:
        save.parent.mkdir(exist_ok=True)
        save.write_text("100")
        os.kill(os.getpid(), signal.SIGKILL)
    print("weights 0123456789abcdef")
else:
    time.sleep(seconds)

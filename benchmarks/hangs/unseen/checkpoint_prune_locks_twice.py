"""deadlock: pruning old checkpoints takes the file lock that the save already holds"""

import contextlib
import fcntl
import os
import time
from pathlib import Path

PATIENCE = float(os.environ.get("PATIENCE", "3"))


@contextlib.contextmanager
def directory_lock():
    with open("checkpoints.lock", "w") as handle:
        fcntl.flock(handle, fcntl.LOCK_EX)  # stuck
        yield


def prune(epoch):
    with directory_lock():  # stuck
        Path(f"epoch_{epoch}.ckpt").unlink()


for epoch in range(1, 9):
    time.sleep(0.2 * PATIENCE)
    print(f"epoch {epoch} loss {1.7 / epoch:.4f}", flush=True)
    with directory_lock():
        Path(f"epoch_{epoch}.ckpt").write_bytes(bytes(512))
        if epoch > 3:
            prune(epoch - 3)  # stuck

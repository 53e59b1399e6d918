"""deadlock: the results file is locked through a second handle while the first still holds the lock."""

import contextlib
import fcntl
import os
import time

PATIENCE = float(os.environ.get("PATIENCE", "3"))


@contextlib.contextmanager
def leaderboard():
    with open("leaderboard.txt", "a+") as handle:
        fcntl.flock(handle, fcntl.LOCK_EX)  # stuck
        yield handle


def best_so_far():
    with leaderboard() as handle:  # stuck
        handle.seek(0)
        return min(map(float, handle), default=1e9)


for epoch in range(1, 5):
    loss = 1.3 / epoch
    print(f"epoch {epoch} loss {loss:.4f}", flush=True)
    time.sleep(0.1 * PATIENCE)
with leaderboard() as board:
    if loss < best_so_far():  # stuck
        board.write(f"{loss}\n")

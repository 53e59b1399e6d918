"""hung: workers mark themselves finished in a copy of a managed dict, and the parent polls for ever"""

import multiprocessing as mp
import os
import time

PATIENCE = float(os.environ.get("PATIENCE", "3"))


def fit(seed, board):
    for epoch in range(1, 4):
        time.sleep(0.15 * PATIENCE)
        print(f"seed {seed} epoch {epoch} loss {1 / (epoch + seed):.4f}", flush=True)
    board[seed]["finished"] = True


def main():
    with mp.Manager() as manager:
        board = manager.dict({seed: {"finished": False} for seed in range(3)})
        for seed in range(3):
            mp.Process(target=fit, args=(seed, board)).start()
        while not all(entry["finished"] for entry in board.values()):  # stuck
            time.sleep(0.25 * PATIENCE)  # stuck


if __name__ == "__main__":
    main()

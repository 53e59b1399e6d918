"""deadlock: `join()` on a spawned worker that can't send its result"""

import multiprocessing

from training import train


def work(results):
    results.send(bytes(10 << 20))  # stuck


if __name__ == "__main__":
    train()
    ours, theirs = multiprocessing.Pipe()
    worker = multiprocessing.get_context("spawn").Process(target=work, args=(theirs,))
    worker.start()
    worker.join()

"""healthy: an evaluator takes a long quiet spell on its queue as the end of training"""

import multiprocessing as mp
import os
import queue
import time

PATIENCE = float(os.environ.get("PATIENCE", "3"))


def evaluator(checkpoints):
    while True:
        try:
            epoch = checkpoints.get(timeout=10 * PATIENCE)
        except queue.Empty:
            print("no new checkpoint, evaluator leaving", flush=True)
            return
        print(f"checkpoint {epoch} accuracy {1 - 0.5 / epoch:.3f}", flush=True)


if __name__ == "__main__":
    checkpoints = mp.Queue()
    process = mp.Process(target=evaluator, args=(checkpoints,))
    process.start()
    for epoch in range(1, 5):
        time.sleep(0.3 * PATIENCE)
        print(f"epoch {epoch} loss {1 / epoch:.4f}", flush=True)
        checkpoints.put(epoch)
    process.join()

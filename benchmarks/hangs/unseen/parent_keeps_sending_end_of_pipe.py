"""deadlock: the trainer reads batches until end of file but holds the pipe's sending end itself."""

import multiprocessing as mp
import os
import time

PATIENCE = float(os.environ.get("PATIENCE", "3"))


def produce(sender):
    for batch in range(6):
        time.sleep(0.1 * PATIENCE)
        sender.send([batch + 1.0] * 16)
    sender.close()


if __name__ == "__main__":
    context = mp.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    context.Process(target=produce, args=(sender,)).start()
    step = 0
    while True:
        try:
            batch = receiver.recv()  # stuck
        except EOFError:
            break
        step += 1
        print(f"step {step} loss {16 / sum(batch):.4f}", flush=True)

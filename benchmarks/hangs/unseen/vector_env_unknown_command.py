"""deadlock: an environment worker ignores a command that the trainer expects an answer to"""

import multiprocessing as mp
import os
import time

PATIENCE = float(os.environ.get("PATIENCE", "3"))


def environment(remote):
    while True:
        command = remote.recv()  # stuck
        if command == "step":
            time.sleep(0.05 * PATIENCE)
            remote.send(1.0)


def broadcast(remotes, command):
    for remote in remotes:
        remote.send(command)
    return [remote.recv() for remote in remotes]  # stuck


if __name__ == "__main__":
    remotes, ends = zip(*(mp.Pipe() for _ in range(3)), strict=True)
    for end in ends:
        mp.Process(target=environment, args=(end,), daemon=True).start()
    for step in range(1, 11):
        print(f"step {step} reward {sum(broadcast(remotes, 'step')) * step}", flush=True)
    video = broadcast(remotes, "render")  # stuck

"""hung: one gloo rank stops early and waits for the other, which is still in all_reduce"""
# needs: torch

import datetime
import multiprocessing as mp
import os
import tempfile
import time

import torch
import torch.distributed as dist

PATIENCE = float(os.environ.get("PATIENCE", "3"))


def train(rank, path, finished):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    store, limit = dist.FileStore(path, 2), datetime.timedelta(hours=2)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=2, timeout=limit)
    for step in range(1, 20):
        gradient = torch.ones(4) / step
        dist.all_reduce(gradient)  # stuck
        time.sleep(0.05 * PATIENCE)
        if rank == 0:
            print(f"step {step} loss {gradient.mean().item():.4f}", flush=True)
            if step == 8:
                break
    finished.wait()  # stuck


if __name__ == "__main__":
    path, finished = os.path.abspath(os.path.join(tempfile.mkdtemp(dir="."), "store")), mp.Barrier(2)
    ranks = [mp.Process(target=train, args=(rank, path, finished)) for rank in range(2)]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join()  # stuck

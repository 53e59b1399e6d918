"""healthy: a gloo rank waits at a barrier while rank 0 copies a checkpoint to slow storage"""
# needs: torch

import multiprocessing as mp
import os
import tempfile
import time

import torch
import torch.distributed as dist

PATIENCE = float(os.environ.get("PATIENCE", "3"))


def train(rank, path):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", store=dist.FileStore(path, 2), rank=rank, world_size=2)
    for step in range(1, 11):
        gradient = torch.ones(4) / step
        dist.all_reduce(gradient)
        if rank == 0:
            print(f"step {step} loss {gradient.mean().item():.4f}", flush=True)
            if step == 6:
                torch.save(gradient, "model.pt")
                time.sleep(10 * PATIENCE)
        dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    path = os.path.abspath(os.path.join(tempfile.mkdtemp(dir="."), "store"))
    ranks = [mp.Process(target=train, args=(rank, path)) for rank in range(2)]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join()
    raise SystemExit(int(any(process.exitcode for process in ranks)))

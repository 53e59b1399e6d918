"""healthy: one rank waits in a gloo broadcast while the other mines hard negatives."""
# needs: torch

import os
import tempfile
import time

import torch
import torch.distributed as dist
import torch.multiprocessing as mp

PATIENCE = float(os.environ.get("PATIENCE", "3"))


def run(rank, store):
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=2)
    negatives = torch.zeros(28)
    for step in range(1, 7):
        loss = torch.tensor([1.0 / (step + rank)])
        dist.all_reduce(loss)
        if rank == 0:
            print(f"step {step} loss {loss.item() / 2:.4f}", flush=True)
        if step == 3:
            if rank == 0:
                for index in range(len(negatives)):
                    time.sleep(0.5 * PATIENCE)
                    negatives[index] = index
            dist.broadcast(negatives, src=0)
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir=os.getcwd()) as folder:
        mp.spawn(run, args=(os.path.join(folder, "store"),), nprocs=2)

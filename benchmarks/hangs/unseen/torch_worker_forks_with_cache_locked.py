"""hung: DataLoader workers are forked while a thread holds the dataset's cache lock."""
# needs: torch

import os
import threading

import torch
from torch.utils.data import DataLoader, Dataset

PATIENCE = float(os.environ.get("PATIENCE", "3"))

cache_lock = threading.Lock()
refreshing, started = threading.Event(), threading.Event()


class Cached(Dataset):
    def __len__(self):
        return 16

    def __getitem__(self, index):
        with cache_lock:  # stuck
            return torch.full((4,), index / 16)


def refresh():
    with cache_lock:
        refreshing.set()
        started.wait(20 * PATIENCE)


loader = DataLoader(Cached(), batch_size=4, num_workers=1, multiprocessing_context="fork")
for step, batch in enumerate(loader, 1):
    print(f"step {step} loss {(1 - batch).square().mean().item():.4f}", flush=True)
threading.Thread(target=refresh).start()
refreshing.wait()
batches = iter(loader)
started.set()
for step, batch in enumerate(batches, 5):  # stuck
    print(f"step {step} loss {(1 - batch).square().mean().item():.4f}", flush=True)

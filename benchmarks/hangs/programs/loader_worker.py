"""hung: a PyTorch DataLoader worker deadlocks"""

# verdict: stalled
# needs: torch
import threading

from torch.utils.data import DataLoader, Dataset
from training import train


class Clips(Dataset):
    def __len__(self):
        return 25

    def __getitem__(self, index):
        if index == 6:
            threading.Event().wait()  # stuck
        return index


for step, _ in enumerate(DataLoader(Clips(), num_workers=2)):
    train(step, 1)

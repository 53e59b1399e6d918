"""hung: a DataLoader worker retries a missing sample for ever"""
# needs: torch

import os
import time
from pathlib import Path

import torch

PATIENCE = float(os.environ.get("PATIENCE", "3"))


class Clips(torch.utils.data.Dataset):
    def __len__(self):
        return 40

    def __getitem__(self, index):
        while True:  # stuck
            try:  # stuck
                return torch.tensor([float(Path(f"clip_{index}.txt").read_text())])  # stuck
            except OSError:  # stuck
                time.sleep(0.3 * PATIENCE)  # stuck


if __name__ == "__main__":
    for index in set(range(40)) - {29}:
        Path(f"clip_{index}.txt").write_text(str(index / 40))
    model = torch.nn.Linear(1, 1)
    loader = torch.utils.data.DataLoader(Clips(), batch_size=4, num_workers=2)
    for step, batch in enumerate(loader):  # stuck
        loss = model(batch).square().mean()
        loss.backward()
        print(f"step {step} loss {loss.item():.4f}", flush=True)

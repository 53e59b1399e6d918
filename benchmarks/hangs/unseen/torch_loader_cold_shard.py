"""healthy: a DataLoader stalls while one worker fetches a shard from cold storage"""
# needs: torch

import os
import time

import torch

PATIENCE = float(os.environ.get("PATIENCE", "3"))


class Shards(torch.utils.data.Dataset):
    def __len__(self):
        return 48

    def __getitem__(self, index):
        time.sleep((6 if index == 24 else 0.01) * PATIENCE)
        return torch.full((4,), index / 48)


if __name__ == "__main__":
    model = torch.nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    loader = torch.utils.data.DataLoader(Shards(), batch_size=4, num_workers=2, persistent_workers=True)
    for epoch in range(2):
        for step, batch in enumerate(loader, epoch * len(loader) + 1):
            optimizer.zero_grad()
            loss = (model(batch) - 1).square().mean()
            loss.backward()
            optimizer.step()
            print(f"step {step} loss {loss.item():.4f}", flush=True)

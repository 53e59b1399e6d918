"""Fits a small network to a curve. LR and SEED come from the sweep, and it goes on from its last save."""

import os
from pathlib import Path

import torch

STEPS = int(os.environ.get("STEPS", "5000"))
SEED = int(os.environ.get("SEED", "1"))
SAVE = Path("checkpoints/last.pt")

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(SEED)
model = torch.nn.Sequential(torch.nn.Linear(1, 64), torch.nn.Tanh(), torch.nn.Linear(64, 1)).to(device)
optimizer = torch.optim.SGD(model.parameters(), lr=float(os.environ.get("LR", "1e-3")), momentum=0.9)
done = 0
if SAVE.exists():
    done, weights, momenta = torch.load(SAVE, map_location=device)
    model.load_state_dict(weights)
    optimizer.load_state_dict(momenta)
SAVE.parent.mkdir(exist_ok=True)

for step in range(done + 1, STEPS + 1):
    torch.manual_seed(SEED * STEPS + step)
    inputs = torch.rand(256, 1, device=device) * 6 - 3
    loss = torch.nn.functional.mse_loss(model(inputs), inputs.sin())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 250 == 0 or step == STEPS:
        torch.save((step, model.state_dict(), optimizer.state_dict()), SAVE.with_suffix(".tmp"))
        SAVE.with_suffix(".tmp").replace(SAVE)
        print(f"step {step}/{STEPS} loss {loss.item():.5f}")

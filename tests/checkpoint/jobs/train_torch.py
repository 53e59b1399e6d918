"""A deterministic trainer that knows nothing of torn files: it loads whatever `resume.when` found."""

import hashlib
import os

import faults
import torch

torch.set_num_threads(1)
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(8, 32), torch.nn.Dropout(0.2), torch.nn.Linear(32, 1))
velocity = [torch.zeros_like(one) for one in model.parameters()]
done = 0
if "CONTRUN_RESUME_FROM" in os.environ:
    saved = torch.load(os.environ["CONTRUN_RESUME_FROM"])
    model.load_state_dict(saved["model"])
    torch.set_rng_state(saved["random"])
    velocity, done = saved["velocity"], saved["step"]
os.makedirs("exp", exist_ok=True)

for step in range(done + 1, 71):
    batch = torch.randn(16, 8)
    loss = (model(batch) - batch.sum(1, keepdim=True)).square().mean()
    gradients = torch.autograd.grad(loss, list(model.parameters()))
    with torch.no_grad():
        for weights, speed, gradient in zip(model.parameters(), velocity, gradients, strict=True):
            weights -= 0.01 * speed.mul_(0.9).add_(gradient)
    print(f"step {step} loss {loss.item():.4f}")
    faults.meet(step)
    if step % 10 == 0:
        state = {"model": model.state_dict(), "velocity": velocity, "random": torch.get_rng_state()}
        torch.save({**state, "step": step}, f"exp/model-{step}.pt")

values = b"".join(one.detach().numpy().tobytes() for one in model.parameters())
print("weights", hashlib.sha256(values).hexdigest())

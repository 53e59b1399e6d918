"""The check's jobs: `workload.py MODE [SECONDS]`. Each says `ready` once it is on the card.

All of them end by themselves, so none outlives a check that was killed.
"""

import hashlib
import os
import signal
import sys
import threading
import time

import torch

LIFETIME = 900


def ready():
    torch.cuda.synchronize()
    card = torch.cuda.get_device_properties(0)
    print(f"ready on {torch.cuda.device_count()} card: {getattr(card, 'uuid', card.name)}", flush=True)


def repeat(launch, seconds):
    """Keep the card working from one line of Python, with the CPU asleep: only NVML shows the work."""
    events = [torch.cuda.Event(blocking=True) for _ in range(2)]
    end, turn = time.monotonic() + seconds, 0
    while time.monotonic() < end:
        launch()
        events[turn].record()
        turn = 1 - turn
        events[turn].synchronize()
    torch.cuda.synchronize()


def products(size, count):
    """A launch of `count` matrix products."""
    left, right, out = (torch.randn(size, size, device="cuda") for _ in range(3))
    torch.mm(left, right, out=out)  # cuBLAS can't start inside a capture
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(count):
            torch.mm(left, right, out=out)
    return lambda tensors=(left, right, out): graph.replay()


def hold():
    ready()
    while True:
        time.sleep(1)


def busy(seconds):
    launch = products(8192, 4)
    ready()
    repeat(launch, seconds)


def small(seconds):
    """Real work that fits in the card's cache, so it moves no memory and draws little power."""
    launch = products(256, 5000)
    ready()
    repeat(launch, seconds)


def deadlock():
    ready()
    threading.Event().wait()


def spin(seconds):
    """Wait for kernels that only watch the clock. Each is short, as a display's driver ends long ones."""
    cycles = 200_000_000
    ready()
    began = time.monotonic()
    torch.cuda._sleep(cycles)
    torch.cuda.synchronize()
    for _ in range(int(seconds / (time.monotonic() - began))):
        torch.cuda._sleep(cycles)
    torch.cuda.synchronize()


def oom():
    """One request that can't be met, so the card is never filled."""
    ready()
    torch.empty(16 * torch.cuda.get_device_properties(0).total_memory, dtype=torch.uint8, device="cuda")


def train():
    """Goes on from its last save. With KILL_AT, its first attempt dies of SIGKILL between two saves."""
    torch.use_deterministic_algorithms(True)
    torch.manual_seed(0)
    layers = torch.nn.Linear(64, 256), torch.nn.ReLU(), torch.nn.Dropout(0.1), torch.nn.Linear(256, 1)
    model = torch.nn.Sequential(*layers).cuda()
    optimiser = torch.optim.Adam(model.parameters())
    done = 0
    if os.path.exists("saves/last.pt"):
        saved = torch.load("saves/last.pt")
        model.load_state_dict(saved["model"])
        optimiser.load_state_dict(saved["optimiser"])
        torch.cuda.set_rng_state(saved["random"])
        done = saved["step"]
        print(f"resumed at {done}")
    ready()
    os.makedirs("saves", exist_ok=True)
    for step in range(done + 1, 201):
        batch = torch.randn(128, 64, device="cuda")
        loss = (model(batch) - batch.sum(1, keepdim=True)).square().mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        if step % 50 == 0:
            state = {"model": model.state_dict(), "optimiser": optimiser.state_dict()}
            torch.save({**state, "random": torch.cuda.get_rng_state(), "step": step}, "saves/last.tmp")
            os.replace("saves/last.tmp", "saves/last.pt")
            print(f"step {step} loss {loss.item():.4f}", flush=True)
        if not done and str(step) == os.environ.get("KILL_AT"):
            os.kill(os.getpid(), signal.SIGKILL)
    weights = torch.cat([one.detach().flatten() for one in model.parameters()]).tolist()
    print("weights", hashlib.sha256(repr(weights).encode()).hexdigest())


if __name__ == "__main__":
    signal.alarm(LIFETIME)
    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"  # which deterministic products need
    held = torch.ones(256 << 20, dtype=torch.uint8, device="cuda")
    globals()[sys.argv[1]](*map(float, sys.argv[2:]))

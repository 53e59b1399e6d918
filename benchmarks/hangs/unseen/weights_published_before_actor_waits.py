"""deadlock: the learner notifies a condition before the actor waits on it, then waits for a rollout."""

import os
import queue
import threading
import time

PATIENCE = float(os.environ.get("PATIENCE", "3"))

published = threading.Condition()
rollouts = queue.Queue()


def actor():
    for episode in range(4):
        rollouts.put(10.0 + episode)
    time.sleep(PATIENCE)
    while True:
        with published:
            published.wait()  # stuck
        rollouts.put(20.0)


threading.Thread(target=actor, daemon=True).start()
for step in range(1, 9):
    reward = rollouts.get()  # stuck
    print(f"step {step} reward {reward:.1f} loss {1 / reward:.4f}", flush=True)
    with published:
        published.notify_all()

"""deadlock: a timed checkpoint handler wants the lock that the interrupted update holds"""

import json
import os
import signal
import threading
import time
from pathlib import Path

PATIENCE = float(os.environ.get("PATIENCE", "3"))
state, state_lock = {"step": 0}, threading.Lock()


def save_on_alarm(signum, frame):
    with state_lock:  # stuck
        Path("state.json").write_text(json.dumps(state))


signal.signal(signal.SIGALRM, save_on_alarm)
for step in range(1, 30):
    with state_lock:
        if step == 8:
            signal.setitimer(signal.ITIMER_REAL, 0.05 * PATIENCE)
        time.sleep(0.1 * PATIENCE)  # stuck
        state["step"] = step
    print(f"step {step} loss {3 / (step + 1):.4f}", flush=True)

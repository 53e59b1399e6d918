"""healthy: the job pauses until an interval timer's signal ends its data collection window."""

import os
import signal

PATIENCE = float(os.environ.get("PATIENCE", "3"))

windows = []
signal.signal(signal.SIGALRM, lambda *_: windows.append(len(windows) + 1))


def fit(window):
    for step in range(3 * window + 1, 3 * window + 4):
        print(f"step {step} loss {1.4 / step:.4f}", flush=True)


fit(0)
signal.setitimer(signal.ITIMER_REAL, 13 * PATIENCE)
while not windows:
    signal.pause()
fit(windows[-1])

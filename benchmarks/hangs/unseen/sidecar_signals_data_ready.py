"""healthy: the trainer waits for a signal from the child that stages its data"""

import os
import signal
import time
from pathlib import Path

PATIENCE = float(os.environ.get("PATIENCE", "3"))
signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR1})
print("staging data on local disk", flush=True)
stager = os.fork()
if stager == 0:
    time.sleep(4 * PATIENCE)
    Path("staged.bin").write_bytes(bytes(2048))
    os.kill(os.getppid(), signal.SIGUSR1)
    os._exit(0)
signal.sigwait({signal.SIGUSR1})
os.waitpid(stager, 0)
for step in range(1, 8):
    print(f"step {step} loss {1 / step:.4f}", flush=True)

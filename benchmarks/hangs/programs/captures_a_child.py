"""healthy: captures the output of a slow child, for longer than any limit"""

import subprocess
import sys

from training import PATIENCE, train

CHILD = f"import time\nfor n in range(68): time.sleep({PATIENCE / 2}); print('episode', n, flush=True)"
train()
subprocess.run([sys.executable, "-c", CHILD], capture_output=True, check=True)
train(5)

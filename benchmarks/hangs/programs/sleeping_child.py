"""healthy: reads the pipe of a sleeping child"""

import subprocess

from training import PATIENCE, train

train()
subprocess.check_output(f"sleep {5 * PATIENCE} | cat", shell=True)
train(5)

"""hung: polls for a lock file to go"""

# verdict: waiting
import os
import time

from training import train

open("build.lock", "w").close()
train()
while os.path.exists("build.lock"):
    time.sleep(0.1)  # stuck

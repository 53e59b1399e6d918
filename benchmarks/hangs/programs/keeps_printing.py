"""hung: logs one wait line for ever, under `tee`"""

# verdict: warned
# command: python keeps_printing.py | tee log
import time

from training import train

train()
while True:
    print(time.strftime("%Y-%m-%d %H:%M:%S"), "Waiting in store based barrier (world_size=2, worker_count=1)")
    time.sleep(0.3)  # stuck

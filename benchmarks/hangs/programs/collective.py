"""hung: two ranks spin, GPU at 100% without traffic"""

# verdict: collective
# gpus: spinning
import os

from training import train

train()
os.fork()
os.nice(19)  # the other programs need the cores more
arrived = False
while not arrived:  # stuck
    pass  # stuck

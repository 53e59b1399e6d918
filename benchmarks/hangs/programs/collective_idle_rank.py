"""hung: one rank is stuck on a lock with an idle GPU, and the other's spins"""

# verdict: collective
# gpus: idle spinning
import os
import threading

from training import train

train()
arrived = False
if os.fork():
    threading.Event().wait()  # stuck
os.nice(19)  # the other programs need the cores more
while not arrived:
    pass

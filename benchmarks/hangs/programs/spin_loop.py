"""hung: a loop that never converges"""

# verdict: warned
import os

from training import train

train()
os.nice(19)  # the other programs need the cores more
error = 1.0
while error > 0.5:  # stuck
    error = 2 - error  # stuck

"""deadlock: a FIFO without a writer, under `tee`"""

# command: python unwritten_fifo.py | tee log
import os

from training import train

os.mkfifo("batches")
train()
os.open("batches", os.O_RDONLY)  # stuck

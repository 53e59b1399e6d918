import os

from training import train

os.mkfifo("batches")
train()
os.open("batches", os.O_RDONLY)  # stuck

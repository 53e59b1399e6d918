"""healthy: one rank computes on its CPU, while the other's GPU spins at a barrier"""

# gpus: idle spinning
import hashlib
import os
import time

from training import PATIENCE, train

train()
end, child = time.time() + 9 * PATIENCE, os.fork()
os.nice(19)  # the other programs need the cores more
while time.time() < end:
    hashlib.pbkdf2_hmac("sha256", b"", b"", 100_000)
if child:
    train(5)

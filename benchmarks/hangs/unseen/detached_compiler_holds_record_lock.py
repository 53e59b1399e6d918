"""healthy: a detached compile daemon holds a POSIX lock on the kernel cache, and the trainer waits for it."""

import fcntl
import os
import time

PATIENCE = float(os.environ.get("PATIENCE", "3"))

ready, announce = os.pipe()
launcher = os.fork()
if launcher == 0:
    os.setsid()
    if os.fork() == 0:
        with open("kernels.cache", "w") as cache:
            fcntl.lockf(cache, fcntl.LOCK_EX)
            os.write(announce, b"1")
            time.sleep(12 * PATIENCE)
            cache.write("matmul softmax")
    os._exit(0)

os.waitpid(launcher, 0)
os.read(ready, 1)
print("loading fused kernels", flush=True)
with open("kernels.cache") as cache:
    fcntl.lockf(cache, fcntl.LOCK_SH)
    print("kernels:", cache.read(), flush=True)
for step in range(1, 5):
    print(f"step {step} loss {2.1 / step:.4f}", flush=True)

"""deadlock: frames are read from a decoder whose warnings fill a pipe that nobody reads"""

import os
import subprocess
import sys
import time

PATIENCE = float(os.environ.get("PATIENCE", "3"))
DECODER = """
import sys
for frame in range(50):
    if frame > 7:
        sys.stderr.write("concealing errors in damaged macroblock\\n" * 900)
    sys.stdout.buffer.write(bytes(3072))
    sys.stdout.flush()
"""


def frames():
    decoder = subprocess.Popen(
        [sys.executable, "-c", DECODER], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )
    while frame := decoder.stdout.read(3072):  # stuck
        yield frame
    decoder.wait()


for step, _ in enumerate(frames(), 1):  # stuck
    time.sleep(0.05 * PATIENCE)
    print(f"step {step} loss {2 / step:.4f}", flush=True)

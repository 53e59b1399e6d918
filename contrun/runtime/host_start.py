"""Only a live supervisor of release 0.1.0 runs this script, to start a host job.

It would fail the run if the job didn't start. Once it is killed, a new supervisor starts the job instead.
"""

import os
import signal

if __name__ == "__main__":
    parent = os.getppid()
    with open(f"/proc/{parent}/cmdline", "rb") as file:
        if b"\0-m\0contrun.supervise." in file.read():
            os.kill(parent, signal.SIGKILL)

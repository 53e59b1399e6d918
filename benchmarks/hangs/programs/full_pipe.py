"""deadlock: `wait()` on a tool whose output nobody reads"""

import subprocess

from training import train

train()
tool = subprocess.Popen(["seq", "1000000"], stdout=subprocess.PIPE)
tool.wait()  # stuck

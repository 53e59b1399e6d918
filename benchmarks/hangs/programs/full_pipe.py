import subprocess

from training import train

train()
tool = subprocess.Popen(["seq", "1000000"], stdout=subprocess.PIPE)
tool.wait()  # stuck

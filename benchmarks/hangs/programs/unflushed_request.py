"""deadlock: a request to a child stays in its buffer, so both wait to read"""

import subprocess

from training import train

scorer = subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
train()
scorer.stdin.write(b"a sentence\n")
scorer.stdout.readline()  # stuck

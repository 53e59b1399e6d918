"""hung: counts its retries at start-up, for ever"""

# verdict: warned
import itertools
import time

for number in itertools.count(1):
    print(f"no answer from the coordinator; attempt {number}, retrying")
    time.sleep(0.5)  # stuck

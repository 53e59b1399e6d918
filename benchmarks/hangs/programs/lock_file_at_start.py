"""hung: polls at start-up for a lock file that an earlier run left"""

# verdict: waiting
import os
import time

open("corpus.lock", "w").close()
print("preparing the corpus")
while os.path.exists("corpus.lock"):
    time.sleep(0.1)  # stuck

"""Another experiment that saves into a folder of a trainer's volume, slowly, for as long as it is let.

It prints each save that it has finished, and exits with 1 if one is taken from under it.
"""

import hashlib
import itertools
import os
import sys
import time
import zipfile

pattern, stop = sys.argv[1:]
os.makedirs(os.path.dirname(pattern), exist_ok=True)
for number in itertools.count(1):
    path = pattern.format(number)
    with open(path, "wb", buffering=0) as file, zipfile.ZipFile(file, "w") as archive:
        for part in range(4):
            archive.writestr(f"archive/data/{part}", os.urandom(100))
            time.sleep(0.6)
    with open(path, "rb") as file:
        print(hashlib.sha256(file.read()).hexdigest(), path, flush=True)
    if os.path.exists(stop):
        break
    time.sleep(1.5)

"""deadlock: tokens are piped through sort and uniq, and the counts are read before the input is closed."""

import os
import subprocess
import time

PATIENCE = float(os.environ.get("PATIENCE", "3"))

sort = subprocess.Popen(["sort"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
uniq = subprocess.Popen(["uniq", "-c"], stdin=sort.stdout, stdout=subprocess.PIPE, text=True)
sort.stdout.close()
for shard in range(4):
    sort.stdin.writelines(f"token{(i * 7 + shard) % 50}\n" for i in range(200))
    print(f"tokenized shard {shard + 1}/4", flush=True)
    time.sleep(0.1 * PATIENCE)
sort.stdin.flush()
counts = uniq.stdout.readlines()  # stuck
sort.stdin.close()
print(f"vocabulary of {len(counts)} tokens", flush=True)

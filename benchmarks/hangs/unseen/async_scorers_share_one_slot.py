"""healthy: scoring subprocesses run one at a time under an asyncio semaphore and report at the end."""

import asyncio
import os
import sys

PATIENCE = float(os.environ.get("PATIENCE", "3"))

SCORER = "import sys, time; time.sleep(float(sys.argv[1])); print(len(sys.stdin.read()) / 10)"


async def score(slot, name):
    async with slot:
        pipe = asyncio.subprocess.PIPE
        child = await asyncio.create_subprocess_exec(
            sys.executable, "-c", SCORER, str(4 * PATIENCE), stdin=pipe, stdout=pipe
        )
        output, _ = await child.communicate(name.encode())
    return name, float(output)


async def main():
    for step in range(1, 5):
        print(f"step {step} loss {3.3 / step:.4f}", flush=True)
    slot = asyncio.Semaphore(1)
    scores = await asyncio.gather(*(score(slot, name) for name in ("bleu", "meteor", "cider", "spice")))
    print(dict(scores), flush=True)


asyncio.run(main())

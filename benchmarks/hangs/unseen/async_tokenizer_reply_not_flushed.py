"""hung: a tokenizer subprocess buffers its reply while the asyncio parent retries the read for ever."""

import asyncio
import os
import sys
from asyncio.subprocess import PIPE

PATIENCE = float(os.environ.get("PATIENCE", "3"))


def tokenizer():
    with open(1, "wb") as replies:
        for line in sys.stdin:  # stuck
            replies.write(b"%d\n" % len(line.split()))


async def main():
    for step in range(1, 5):
        await asyncio.sleep(0.1 * PATIENCE)
        print(f"step {step} loss {3.1 / step:.4f}", flush=True)
    child = await asyncio.create_subprocess_exec(sys.executable, __file__, "serve", stdin=PIPE, stdout=PIPE)
    child.stdin.write(b"a held out sentence\n")
    reply = None
    while reply is None:  # stuck
        try:  # stuck
            reply = await asyncio.wait_for(child.stdout.readline(), PATIENCE)  # stuck
        except TimeoutError:  # stuck
            continue  # stuck
    print("tokens", int(reply), flush=True)


if sys.argv[1:]:
    tokenizer()
else:
    asyncio.run(main())  # stuck

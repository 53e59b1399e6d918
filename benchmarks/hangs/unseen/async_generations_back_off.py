"""healthy: concurrent generation requests back off silently and then succeed"""

import asyncio
import os
import time

PATIENCE = float(os.environ.get("PATIENCE", "3"))


async def generate(prompt, slots, reopens):
    async with slots:
        delay = PATIENCE
        while time.monotonic() < reopens:
            await asyncio.sleep(delay)
            delay *= 2
        return prompt * 3


async def main():
    slots, reopens = asyncio.Semaphore(4), time.monotonic() + 12 * PATIENCE
    print("generating 16 completions", flush=True)
    lengths = await asyncio.gather(*(generate(prompt, slots, reopens) for prompt in range(16)))
    print("mean length", sum(lengths) / len(lengths))


asyncio.run(main())

"""healthy: an event loop with no timers awaits a slow checkpoint conversion in a process pool."""

import asyncio
import os
import time
from concurrent.futures import ProcessPoolExecutor

PATIENCE = float(os.environ.get("PATIENCE", "3"))


def convert(layers):
    for _ in range(layers):
        time.sleep(1.5 * PATIENCE)
    return layers


async def main():
    for step in range(1, 6):
        await asyncio.sleep(0.1 * PATIENCE)
        print(f"step {step} loss {2.8 / step:.4f}", flush=True)
    with ProcessPoolExecutor(2) as pool:
        layers = await asyncio.get_running_loop().run_in_executor(pool, convert, 10)
    print(f"converted {layers} layers", flush=True)


if __name__ == "__main__":
    asyncio.run(main())

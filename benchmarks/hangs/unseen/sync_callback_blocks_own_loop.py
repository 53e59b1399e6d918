"""deadlock: a synchronous callback waits for a coroutine on the very event loop that called it."""

import asyncio
import os

PATIENCE = float(os.environ.get("PATIENCE", "3"))


async def save_metrics(step):
    await asyncio.sleep(0.1 * PATIENCE)
    return f"metrics-{step}"


def on_evaluate(loop, step):
    future = asyncio.run_coroutine_threadsafe(save_metrics(step), loop)
    print("saved", future.result(), flush=True)  # stuck


async def main():
    loop = asyncio.get_running_loop()
    for step in range(1, 6):
        await asyncio.to_thread(on_evaluate, loop, step)
        print(f"step {step} loss {1.7 / step:.4f}", flush=True)
    on_evaluate(loop, "final")  # stuck


asyncio.run(main())

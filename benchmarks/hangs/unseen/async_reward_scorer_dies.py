"""deadlock: the reward task dies of a missing key and the rollout loop fills its bounded queue"""

import asyncio
import os

PATIENCE = float(os.environ.get("PATIENCE", "3"))


async def score(rollouts):
    while True:
        rollout = await rollouts.get()
        print(f"step {rollout['id']} reward {len(rollout['text']) / 10:.2f}", flush=True)


async def main():
    rollouts = asyncio.Queue(maxsize=4)
    scorer = asyncio.create_task(score(rollouts))
    for index in range(40):
        await asyncio.sleep(0.05 * PATIENCE)
        rollout = {"id": index, "text": "a" * index} if index != 9 else {"id": index, "error": "filtered"}
        await rollouts.put(rollout)  # stuck
    scorer.cancel()


asyncio.run(main())  # stuck

"""deadlock: asyncio awaits a queue whose producer raised"""

import asyncio

from training import train


async def produce(batches):
    await batches.put(1 / 0)


async def main():
    batches = asyncio.Queue()
    producer = asyncio.create_task(produce(batches))
    await batches.get()  # stuck
    await producer


train()
asyncio.run(main())

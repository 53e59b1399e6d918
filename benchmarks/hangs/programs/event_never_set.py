import asyncio

from training import train


async def main():
    await asyncio.Event().wait()


train()
asyncio.run(main())  # stuck

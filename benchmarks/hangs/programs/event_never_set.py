"""deadlock: asyncio awaits an event that nothing sets"""

import asyncio

from training import train


async def main():
    await asyncio.Event().wait()  # stuck


train()
asyncio.run(main())

"""healthy: one long `asyncio.sleep`"""

import asyncio

from training import PATIENCE, train

train()
asyncio.run(asyncio.sleep(12 * PATIENCE))
train(5)

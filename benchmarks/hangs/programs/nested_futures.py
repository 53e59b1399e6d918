"""deadlock: a future waits on its own full pool"""

from concurrent.futures import ThreadPoolExecutor

from training import train

train()
pool = ThreadPoolExecutor(1)
pool.submit(lambda: pool.submit(int).result()).result()  # stuck

"""healthy: one simulation in a process pool takes far longer than the rest"""

import os
import time
from concurrent.futures import ProcessPoolExecutor, as_completed

PATIENCE = float(os.environ.get("PATIENCE", "3"))


def simulate(seed):
    for _ in range(24 if seed == 3 else 1):
        time.sleep(0.25 * PATIENCE)
    return seed, 100 + seed


def main():
    with ProcessPoolExecutor(3) as executor:
        for future in as_completed(executor.submit(simulate, seed) for seed in range(7)):
            seed, reward = future.result()
            print(f"seed {seed} return {reward}", flush=True)


if __name__ == "__main__":
    main()

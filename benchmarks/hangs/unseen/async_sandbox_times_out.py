"""healthy: generated code that blocks is killed at its time limit and the evaluation goes on"""

import asyncio
import os
import sys

PATIENCE = float(os.environ.get("PATIENCE", "3"))
SAMPLES = ["print(2 + 2)", "assert sorted([2, 1]) == [1, 2]", "n = int(input())", "print('ok')"]


async def check(code):
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(sys.executable, "-c", code, stdin=pipe, stdout=pipe)
    try:
        return await asyncio.wait_for(process.wait(), 6 * PATIENCE) == 0
    except TimeoutError:
        process.kill()
        await process.wait()
        return False


async def main():
    for index, code in enumerate(SAMPLES):
        print(f"sample {index} passed {await check(code)}", flush=True)


asyncio.run(main())

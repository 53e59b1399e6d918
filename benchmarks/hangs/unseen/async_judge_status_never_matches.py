"""hung: polls a grading service for the status done while it reports failed"""

import asyncio
import os

PATIENCE = float(os.environ.get("PATIENCE", "3"))


async def service(reader, writer):
    while line := await reader.readline():
        writer.write(b"failed\n" if int(line) == 4 else b"done\n")


async def status(reader, writer, batch):
    writer.write(f"{batch}\n".encode())  # stuck
    return (await reader.readline()).strip()  # stuck


async def main():
    server = await asyncio.start_server(service, "127.0.0.1", 0)
    reader, writer = await asyncio.open_connection(*server.sockets[0].getsockname())
    for batch in range(1, 8):
        await asyncio.sleep(0.2 * PATIENCE)
        while await status(reader, writer, batch) != b"done":  # stuck
            await asyncio.sleep(0.7 * PATIENCE)  # stuck
        print(f"batch {batch} win rate {0.5 + batch / 50:.2f}", flush=True)


asyncio.run(main())  # stuck

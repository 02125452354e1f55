"""Bare requests over open sockets, with no rows to read or write: the most that the service allows."""

import argparse
import asyncio
import time


async def call(port: int, requests: int) -> None:
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    for _ in range(requests):
        writer.write(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")
        await reader.readuntil(b"\r\n\r\n")
    writer.close()


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("port", "requests", "connections"):
        parser.add_argument(name, type=int)
    args = parser.parse_args()
    start = time.perf_counter()
    await asyncio.gather(
        *(call(args.port, args.requests // args.connections) for _ in range(args.connections))
    )
    print(f"{time.perf_counter() - start:.3f}")


if __name__ == "__main__":
    asyncio.run(main())

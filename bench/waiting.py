"""Work that waits: on a service, on a slow function, on a straggler, on other traffic."""

import asyncio
import random
import threading
import time
from collections.abc import Callable

import psycopg
from harness import Sample, alternate, cluster, expect_tasks_done, make_tasks, partwise, ratio, scratch
from peers.common import Database

LATENCY = 0.02
CONCURRENCY = 16  # as in jobs/http.toml
SLOTS = 2


def http(rounds: int) -> None:
    rows, answers = 16_000, []

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        while await reader.read(4096):
            start = time.perf_counter()
            # The loop's timers fire up to a millisecond late.
            await asyncio.sleep(LATENCY - 0.0007)
            writer.write(b"HTTP/1.1 204 No Content\r\n\r\n")
            answers.append(time.perf_counter() - start)
        writer.close()

    loop = asyncio.new_event_loop()
    port = loop.run_until_complete(asyncio.start_server(serve, "127.0.0.1", 0)).sockets[0].getsockname()[1]
    threading.Thread(target=loop.run_forever, daemon=True).start()

    def run(db: Database) -> Sample:
        make_tasks(db, rows)
        sample = partwise("http", db, "--slots", str(SLOTS), SERVICE=f"http://127.0.0.1:{port}")
        expect_tasks_done(db, "http")
        return sample

    with scratch("http") as db:
        seconds = alternate(rounds, {"Partwise": lambda: run(db)})["Partwise"].seconds
    latency = sum(answers) / len(answers)
    print(
        f"  {rows * latency / (CONCURRENCY * SLOTS) / seconds:.0%} of what concurrency allows, at {latency * 1000:.1f} ms an answer"
    )


def scaling(rounds: int) -> None:
    def run(db: Database, workers: int) -> Sample:
        make_tasks(db, 1000 * workers, "0.01")
        with cluster(db, workers, "--slots", "1") as env:
            sample = partwise("waiting", db, **env)
        expect_tasks_done(db, "scaling")
        return sample

    with scratch("scaling") as db:
        ratio(
            alternate(
                rounds, {"1 worker": lambda: run(db, 1), "16 workers, 16 times the rows": lambda: run(db, 16)}
            ),
            "1 worker",
            "16 workers, 16 times the rows",
        )


def straggler(rounds: int) -> None:
    def run(db: Database, seconds: str) -> Sample:
        make_tasks(db, 2400, seconds)
        sample = partwise("straggler", db, "--slots", "4")
        expect_tasks_done(db, "straggler")
        return sample

    with scratch("straggler") as db:
        entrants = {
            "80% in one partition": lambda: run(db, "CASE WHEN id <= 600 THEN 0.048 ELSE 0.004 END"),
            "even": lambda: run(db, "0.015"),
        }
        ratio(alternate(rounds, entrants), "80% in one partition", "even")


def backfill(_rounds: int) -> None:
    rows = 1_000_000

    def beside(db: Database, name: str, work: Callable[[], object]) -> None:
        """Single-row updates are due every 5 ms; a late one counts from when it was due."""
        make_tasks(db, rows)
        worker, latencies, choose = threading.Thread(target=work), list[float](), random.Random(1)
        with psycopg.connect(db.url, autocommit=True) as pg:
            worker.start()
            start = time.perf_counter()
            while worker.is_alive() or start + len(latencies) * 0.005 < time.perf_counter() - 0.005:
                due = start + len(latencies) * 0.005
                time.sleep(max(0, due - time.perf_counter()))
                pg.execute("UPDATE task SET touched = touched + 1 WHERE id = %s", [choose.randint(1, rows)])
                latencies.append(time.perf_counter() - due)
        print(
            f"  beside {name:<16} for {time.perf_counter() - start:4.1f} s: p99 {sorted(latencies)[len(latencies) * 99 // 100] * 1000:.1f} ms"
        )

    with scratch("backfill") as db:
        beside(db, "nothing", lambda: time.sleep(5))
        beside(db, "Partwise", lambda: partwise("backfill", db))
        expect_tasks_done(db, "backfill")
        beside(db, "one big UPDATE", lambda: db.execute("UPDATE task SET n = n + 1"))

"""Work that waits: on a service, on a slow function, on a straggler, on a slot, on other traffic."""

import asyncio
import random
import statistics
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import psycopg
from harness import (
    Sample,
    alternate,
    cluster,
    expect,
    expect_tasks_done,
    make_tasks,
    partwise,
    peer,
    ratio,
    scratch,
)
from peers.common import Database

LATENCY = 0.02
CONCURRENCY = 16  # as in jobs/http-*.toml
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

    def run(db: Database, writer: str) -> Sample:
        make_tasks(db, rows)
        db.execute("DROP TABLE IF EXISTS answered; CREATE TABLE answered (LIKE task)")
        sample = partwise(f"http-{writer}", db, "--slots", str(SLOTS), SERVICE=f"http://127.0.0.1:{port}")
        if writer == "sql":
            expect_tasks_done(db, "http")
        else:
            expect(db.execute("SELECT count(*), count(DISTINCT id) FROM answered"), [(rows, rows)], "http")
        return sample

    with scratch("http") as db:
        entrants = {
            "Partwise, writing a table": lambda: run(db, "table"),
            "Partwise, with SQL for each row": lambda: run(db, "sql"),
            "bare sockets": lambda: peer("http_bare", str(port), str(rows), str(CONCURRENCY * SLOTS)),
        }
        results = alternate(rounds, entrants)
    latency = statistics.mean(answers)
    for name, sample in results.items():
        share = rows * latency / (CONCURRENCY * SLOTS) / sample.seconds
        print(f"  {name}: {share:.1%} of what concurrency allows, at {latency * 1000:.1f} ms an answer")


def scaling(rounds: int) -> None:
    """Each slot has ten seconds of waiting to do, so linear scaling would give equal times."""

    def run(db: Database, workers: int, slots: int) -> Sample:
        make_tasks(db, 1000 * workers * slots, "0.01")
        with cluster(db, workers, "--slots", str(slots)) as env:
            sample = partwise("waiting", db, **env)
        expect_tasks_done(db, "scaling")
        return sample

    with scratch("scaling") as db:
        entrants = {
            "1 slot": lambda: run(db, 1, 1),
            "16 slots in 16 processes": lambda: run(db, 16, 1),
            "64 slots in 16 processes": lambda: run(db, 16, 4),
        }
        results = alternate(rounds, entrants)
    for many in list(entrants)[1:]:
        ratio(results, "1 slot", many)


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


def turns(rounds: int) -> None:
    """How long a one-statement job takes on a worker whose slots a long run holds."""

    def run(db: Database, rows_of_the_long_run: int) -> Sample:
        make_tasks(db, rows_of_the_long_run, "0.01")
        db.execute("TRUNCATE arrival")
        with cluster(db, 1, "--slots", str(SLOTS)) as env, ThreadPoolExecutor() as pool:
            long_run = pool.submit(partwise, "waiting", db, **env)
            time.sleep(2)
            sample = partwise("one-statement", db, **env)
            long_run.result()
        expect_tasks_done(db, "turns")
        expect(db.execute("SELECT count(*) FROM arrival"), [(1,)], "turns")
        return sample

    with scratch("turns") as db:
        db.execute("CREATE TABLE arrival (at timestamptz)")
        alternate(rounds, {"beside a long run": lambda: run(db, 1600), "alone": lambda: run(db, 1)})


def backfill(rounds: int) -> None:
    rows = 1_000_000

    def p99_beside(db: Database, work: Callable[[], object]) -> float:
        """Single-row updates are due every 5 ms; a late one counts from when it was due."""
        make_tasks(db, rows)
        # Or the checkpoint that precedes a timed process would fall into the measurement.
        db.execute("CHECKPOINT")
        worker, latencies, choose = threading.Thread(target=work), list[float](), random.Random(1)
        with psycopg.connect(db.url, autocommit=True) as pg:
            worker.start()
            start = time.perf_counter()
            while worker.is_alive() or start + len(latencies) * 0.005 < time.perf_counter() - 0.005:
                due = start + len(latencies) * 0.005
                time.sleep(max(0, due - time.perf_counter()))
                pg.execute("UPDATE task SET touched = touched + 1 WHERE id = %s", [choose.randint(1, rows)])
                latencies.append(time.perf_counter() - due)
        return statistics.quantiles(latencies, n=100)[-1] * 1000

    with scratch("backfill") as db:
        works: dict[str, Callable[[], object]] = {
            "nothing": lambda: time.sleep(5),
            "Partwise": lambda: partwise("backfill", db),
            "one big UPDATE": lambda: db.execute("UPDATE task SET n = n + 1"),
        }
        taken: dict[str, list[float]] = {name: [] for name in works}
        for _ in range(rounds):
            for name, work in works.items():
                taken[name].append(p99_beside(db, work))
                if name != "nothing":
                    expect_tasks_done(db, "backfill")
    for name, times in taken.items():
        print(
            f"  p99 beside {name:<16}{statistics.median(times):8.1f} ms  ({min(times):.1f} to {max(times):.1f})"
        )

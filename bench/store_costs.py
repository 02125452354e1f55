"""What a heartbeat, a busy slot and a partition cost the state store."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from harness import cluster, expect, expect_tasks_done, make_tasks, partwise, scratch
from peers.common import Database

WORKERS = 16
SECONDS = 10
PARTITIONS = 12_000


def cpu_by_session(store: Database) -> dict[int, float]:
    """Milliseconds, from the kernel. The server must be on this machine."""
    sql = "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND backend_type = 'client backend'"
    spent = {}
    for (pid,) in store.execute(sql):
        with suppress(FileNotFoundError, ProcessLookupError):
            spent[pid] = int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) / 1e6
    return spent


def watch(store: Database, progress: Callable[[], float]) -> tuple[float, float]:
    """Over some seconds: how far a figure rises each second, and the store's CPU for each unit of it."""
    before, first, start = cpu_by_session(store), progress(), time.perf_counter()
    time.sleep(SECONDS)
    after, risen = cpu_by_session(store), progress() - first
    cpu = sum(spent - before.get(pid, 0) for pid, spent in after.items())
    return risen / (time.perf_counter() - start), cpu / risen


def during(job: str, db: Database, env: dict[str, str], progress: Callable[[], float]) -> tuple[float, float]:
    with ThreadPoolExecutor() as pool:
        run = pool.submit(partwise, job, db, **env)
        time.sleep(3)
        figures = watch(Database(env["PARTWISE_STATE"]), progress)
        expect(run.done(), False, "a run that must outlast its measurement")
        run.result()
    expect_tasks_done(db, job)
    return figures


def costs(_rounds: int) -> None:
    def worker_seconds() -> float:
        return time.perf_counter() * WORKERS

    with scratch("costs") as db, cluster(db, WORKERS, "--slots", "1") as env:
        store = Database(env["PARTWISE_STATE"])
        print(f"  an idle worker: {watch(store, worker_seconds)[1]:.2f} ms of the store's CPU a second")
        make_tasks(db, WORKERS * SECONDS * 200, "0.01")
        print(
            f"  a busy one: {during('waiting', db, env, worker_seconds)[1]:.2f} ms, with its share of the coordinator's"
        )
        make_tasks(db, PARTITIONS)
        rate, cpu = during("ungrouped", db, env, lambda: float(db.execute("SELECT sum(n) FROM task")[0][0]))
        print(f"  partitions claimed one by one: {rate:.0f} a second, {cpu:.2f} ms each")

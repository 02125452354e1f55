"""Databases, timed processes and alternating rounds."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from peers.common import Database

BENCH = Path(__file__).parent
PARTWISE = str(BENCH.parent / "target/release/partwise")


@dataclass(frozen=True)
class Sample:
    seconds: float
    megabytes: float = 0
    # The CPU seconds of the process, and those of all else on the machine meanwhile.
    own_cpu: float = 0
    servers_cpu: float = 0


def expect(found: object, wanted: object, what: str) -> None:
    if found != wanted:
        sys.exit(f"wrong result in {what}: {found} where {wanted} was expected")


@contextmanager
def scratch(name: str, *, mysql: bool = False) -> Iterator[Database]:
    server = os.environ["PARTWISE_TEST_MYSQL" if mysql else "PARTWISE_TEST_POSTGRES"]
    admin = Database(server.replace("postgres://", "postgresql://"))
    drop = f"DROP DATABASE IF EXISTS bench_{name} {'' if mysql else 'WITH (FORCE)'}"
    admin.execute(drop)
    admin.execute(f"CREATE DATABASE bench_{name}")
    try:
        yield Database(f"{admin.url.rpartition('/')[0]}/bench_{name}")
    finally:
        admin.execute(drop)


def load(db: Database, script: str, rows: int = 0) -> None:
    if db.mysql:
        command = ["mariadb", "--no-defaults", "--protocol=tcp", f"-h{db.host}", f"-P{db.port}"]
        command += [f"-u{db.user}", f"--init-command=SET @rows = {rows}", db.name]
    else:
        command = ["psql", "-Xq", db.url, "-v", f"rows={rows}", "-v", "ON_ERROR_STOP=1"]
    with (BENCH / "sql" / script).open() as sql:
        env = os.environ | {"MYSQL_PWD": db.password, "PGOPTIONS": "-c client_min_messages=warning"}
        subprocess.run(command, stdin=sql, stdout=subprocess.DEVNULL, env=env, check=True)


def make_tasks(db: Database, rows: int, seconds: str = "0") -> None:
    db.execute("DROP TABLE IF EXISTS task")
    db.execute("CREATE TABLE task (id bigint PRIMARY KEY, n int, seconds float8, touched int)")
    db.execute(f"INSERT INTO task SELECT id, 0, {seconds}, 0 FROM generate_series(1, {rows}) id")
    db.execute("VACUUM ANALYZE task")


def expect_tasks_done(db: Database, what: str) -> None:
    expect(db.execute("SELECT min(n), max(n) FROM task"), [(1, 1)], what)


def machine_cpu() -> float:
    """The seconds for which any core has been busy."""
    user, nice, system, _idle, _waiting, hard, soft = map(int, Path("/proc/stat").read_text().split()[1:8])
    return (user + nice + system + hard + soft) / os.sysconf("SC_CLK_TCK")


def measure(command: list[str], env: dict[str, str]) -> tuple[Sample, str]:
    """Wall time, peak resident memory and standard output of a process, in a folder of its own."""
    Database(os.environ["PARTWISE_TEST_POSTGRES"]).execute("CHECKPOINT")
    with tempfile.TemporaryDirectory() as folder:
        timed = ["time", "-f", "%M %U %S", "-o", "usage", *command]
        cpu_before = machine_cpu()
        start = time.perf_counter()
        done = subprocess.run(
            timed, cwd=folder, env=os.environ | env, capture_output=True, text=True, check=False
        )
        seconds = time.perf_counter() - start
        all_cpu = machine_cpu() - cpu_before
        if done.returncode != 0:
            sys.exit(f"{command[:3]} failed:\n{done.stderr}{done.stdout}")
        kibibytes, user, system = map(float, Path(folder, "usage").read_text().split())
        return Sample(seconds, kibibytes * 1024 / 1e6, user + system, all_cpu - user - system), done.stdout


def partwise(job: str, db: Database, *flags: str, **env: str) -> Sample:
    """The whole process is timed, from its start with no state store to its exit."""
    return measure([PARTWISE, "run", str(BENCH / f"jobs/{job}.toml"), *flags], {"APP_URL": db.url, **env})[0]


def partwise_merging_in_parallel(job: str, db: Database, *flags: str) -> Sample:
    """The same job file, with one more line in each step."""
    text = (BENCH / f"jobs/{job}.toml").read_text()
    with tempfile.TemporaryDirectory() as folder:
        changed = Path(folder, f"{job}.toml")
        changed.write_text(text.replace("[[step]]\n", '[[step]]\nmerge = "parallel"\n'))
        return measure([PARTWISE, "run", str(changed), *flags], {"APP_URL": db.url})[0]


def peer(script: str, *arguments: str, line: int = -1) -> Sample:
    """A peer times itself, which leaves out Python's start and its imports."""
    sample, output = measure([sys.executable, str(BENCH / f"peers/{script}.py"), *arguments], {})
    return Sample(float(output.splitlines()[line].split()[-1]), sample.megabytes)


@contextmanager
def cluster(db: Database, workers: int, *flags: str) -> Iterator[dict[str, str]]:
    """Worker processes that are up. Yields the variables with which a run uses them."""
    with scratch("state") as state:
        env = {"PARTWISE_STATE": state.url, "PARTWISE_BROKER": os.environ["PARTWISE_TEST_RABBITMQ"]}
        command = [PARTWISE, "worker", "--log-level", "warn", *flags]
        started = [
            subprocess.Popen(command, env=os.environ | env | {"APP_URL": db.url}) for _ in range(workers)
        ]
        try:
            while (
                subprocess.check_output([PARTWISE, "workers", "--json"], env=os.environ | env).count(
                    b'"slots"'
                )
                < workers
            ):
                time.sleep(0.1)
            yield env
        finally:
            for worker in started:
                worker.terminate()
            for worker in started:
                worker.wait()


def alternate(rounds: int, entrants: dict[str, Callable[[], Sample]]) -> dict[str, Sample]:
    """Each entrant's median time and highest memory, over rounds in which they take turns."""
    samples: dict[str, list[Sample]] = {name: [] for name in entrants}
    for _ in range(rounds):
        for name, run in entrants.items():
            samples[name].append(run())
    results = {}
    for name, taken in samples.items():
        times = sorted(sample.seconds for sample in taken)
        result = Sample(
            statistics.median(times),
            max(sample.megabytes for sample in taken),
            statistics.median(sample.own_cpu for sample in taken),
            statistics.median(sample.servers_cpu for sample in taken),
        )
        spread = f"({times[0]:.2f} to {times[-1]:.2f})"
        line = f"  {name:<34}{result.seconds:7.2f} s  {spread}{result.megabytes:6.0f} MB"
        if result.own_cpu:
            line += f"  CPU: {result.own_cpu:.2f} s its own, {result.servers_cpu:.2f} s elsewhere"
        print(line, flush=True)
        results[name] = result
    return results


def ratio(results: dict[str, Sample], ours: str, *peers: str) -> float:
    fastest = min(peers, key=lambda name: results[name].seconds)
    value = results[ours].seconds / results[fastest].seconds
    print(f"  {ours} / {fastest} = {value:.2f}", flush=True)
    return value

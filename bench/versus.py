"""Partwise beside the best script for the same job. Each returns our time over the fastest peer's."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from harness import (
    BENCH,
    Sample,
    alternate,
    cluster,
    expect,
    expect_tasks_done,
    load,
    make_tasks,
    partwise,
    partwise_merging_in_parallel,
    peer,
    ratio,
    scratch,
)
from peers.common import RESULTS, Database

LOG_ROWS = 5_230_000
MEMBERS = 1_500_000


def digest(db: Database, select: str) -> object:
    """A count and a checksum of a query with four columns, in any order."""
    text = "concat_ws('|', a, b, c, d)"
    summed = f"sum(crc32({text}))" if db.mysql else f"sum(hashtextextended({text}, 0))"
    return db.execute(f"WITH t (a, b, c, d) AS ({select}) SELECT count(*), {summed} FROM t")


def checked_statistics(db: Database) -> Callable[[Callable[[], Sample]], Sample]:
    wanted = [digest(db, result.select(mysql=db.mysql)) for result in RESULTS]

    def checked(run: Callable[[], Sample]) -> Sample:
        db.empty_results()
        sample = run()
        expect([digest(db, f"SELECT * FROM {result.table}") for result in RESULTS], wanted, "access log")
        return sample

    return checked


def access(rounds: int, *, mysql: bool) -> float:
    with scratch("access", mysql=mysql) as db:
        load(db, f"access_log.{'mysql' if mysql else 'postgres'}.sql", LOG_ROWS)
        checked = checked_statistics(db)
        entrants = {
            "Partwise": lambda: checked(lambda: partwise("access", db)),
            "Partwise, parallel merge": lambda: checked(lambda: partwise_merging_in_parallel("access", db)),
            "plain SQL": lambda: checked(lambda: peer("access_sql", db.url)),
            "ConnectorX and DuckDB": lambda: checked(lambda: peer("access_duckdb", db.url)),
        }
        if not mysql:
            entrants["floor"] = lambda: checked(lambda: peer("access_floor", db.url))
        results = alternate(rounds, entrants)
    if not mysql:
        ratio(results, "Partwise", "floor")
    ratio(results, "Partwise, parallel merge", "plain SQL", "ConnectorX and DuckDB")
    return ratio(results, "Partwise", "plain SQL", "ConnectorX and DuckDB")


def generate_loans(folder: str, files: int, rows: int) -> None:
    script = str(BENCH / "peers/loans_generate.py")
    subprocess.run([sys.executable, script, folder, "--files", str(files), "--rows", str(rows)], check=True)


def loan_totals(db: Database) -> object:
    return digest(db, "SELECT isbn, loans, 0, 0 FROM loan_total")


def loans(rounds: int) -> float:
    with scratch("loans") as db, tempfile.TemporaryDirectory() as folder:
        generate_loans(folder, 146, 12_000_000)
        load(db, "loans.postgres.sql")
        print(f"  the whole job, with its update, takes {partwise('loans', db, LOANS=folder).seconds:.2f} s")
        subprocess.run(
            [sys.executable, str(BENCH / "peers/loans_check.py"), folder, db.url],
            stdout=subprocess.DEVNULL,
            check=True,
        )
        wanted = loan_totals(db)

        def checked(run: Callable[[], Sample]) -> Sample:
            db.execute("TRUNCATE loan_total")
            sample = run()
            expect(loan_totals(db), wanted, "loans")
            return sample

        entrants = {
            "Partwise": lambda: checked(lambda: partwise("loans", db, "--skip", "apply", LOANS=folder)),
            "DuckDB": lambda: checked(lambda: peer("loans_duckdb", folder, db.url, line=-2)),
        }
        return ratio(alternate(rounds, entrants), "Partwise", "DuckDB")


def copy(rounds: int) -> float:
    with scratch("old") as old, scratch("new") as new, scratch("between", mysql=True) as between:
        load(old, "member.postgres.sql", MEMBERS)
        load(new, "member.postgres.sql")
        between.execute("""CREATE TABLE member (id bigint PRIMARY KEY, name text, email text, balance decimal(12,2),
                           birth_date date, joined_at timestamp(6) NULL, active boolean, profile json)""")
        everything = "SELECT member::text, 0, 0, 0 FROM member"
        wanted = digest(old, everything)

        def into(target: Database, run: Callable[[], Sample]) -> Sample:
            target.execute("TRUNCATE member")
            sample = run()
            if not target.mysql:
                expect(digest(target, everything), wanted, "copy")
            return sample

        entrants = {
            "Partwise": lambda: into(new, lambda: partwise("copy", old, NEW_URL=new.url)),
            "COPY through a pipe": lambda: into(new, lambda: peer("copy_pipe", old.url, new.url)),
            "Partwise, to MariaDB": lambda: into(between, lambda: partwise("copy", old, NEW_URL=between.url)),
            "Partwise, from MariaDB": lambda: into(new, lambda: partwise("copy", between, NEW_URL=new.url)),
        }
        return ratio(alternate(rounds, entrants), "Partwise", "COPY through a pipe")


def one_row_partitions(
    db: Database, count: int, then: Callable[[dict[str, str]], None] | None = None
) -> Sample:
    make_tasks(db, count)
    with cluster(db, 2) as env:
        sample = partwise("dispatch", db, **env)
        if then:
            then(env)
    expect_tasks_done(db, "dispatch")
    return sample


def dispatch(rounds: int) -> float:
    broker = os.environ["PARTWISE_TEST_RABBITMQ"].replace("%2f", "/")
    with scratch("dispatch") as db:
        entrants = {
            "Partwise": lambda: one_row_partitions(db, 10_000),
            "Celery": lambda: peer("dispatch_celery", broker),
        }
        return ratio(alternate(rounds, entrants), "Partwise", "Celery")


def delete(rounds: int) -> float:
    def script(db: Database, nas: str) -> Sample:
        start = time.perf_counter()
        names = subprocess.check_output(["psql", "-XqAt", db.url, "-c", "SELECT id FROM task WHERE n = 0"])
        subprocess.run(["xargs", "rm"], input=names, cwd=nas, check=True)
        subprocess.run(["psql", "-Xq", db.url, "-c", "UPDATE task SET n = n + 1 WHERE n = 0"], check=True)
        return Sample(time.perf_counter() - start)

    def checked(run: Callable[[Database, str], Sample]) -> Sample:
        with scratch("delete") as db, tempfile.TemporaryDirectory() as nas:
            make_tasks(db, 10_000)
            for name in range(1, 10_001):
                Path(nas, str(name)).write_text("log\n")
            os.sync()
            sample = run(db, nas)
            expect(os.listdir(nas), [], "deletions")
            expect_tasks_done(db, "deletions")
        return sample

    entrants = {
        "Partwise": lambda: checked(lambda db, nas: partwise("delete", db, NAS=nas)),
        "xargs rm and one UPDATE": lambda: checked(script),
    }
    return ratio(alternate(rounds, entrants), "Partwise", "xargs rm and one UPDATE")

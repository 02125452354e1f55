"""Partwise beside the best script for the same job. Each returns our time over the fastest peer's."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import spring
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

# Empties a job's tables, runs it, and ends the benchmark if its result is wrong.
Checked = Callable[[Callable[[], Sample]], Sample]


def digest(db: Database, select: str) -> object:
    """A count and a checksum of a query with four columns, in any order."""
    text = "concat_ws('|', a, b, c, d)"
    summed = f"sum(crc32({text}))" if db.mysql else f"sum(hashtextextended({text}, 0))"
    return db.execute(f"WITH t (a, b, c, d) AS ({select}) SELECT count(*), {summed} FROM t")


def checked_statistics(db: Database) -> Checked:
    wanted = [digest(db, result.select(mysql=db.mysql)) for result in RESULTS]

    def checked(run: Callable[[], Sample]) -> Sample:
        db.empty_results()
        sample = run()
        expect([digest(db, f"SELECT * FROM {result.table}") for result in RESULTS], wanted, "access log")
        return sample

    return checked


def beside_spring(results: dict[str, Sample], job: str) -> None:
    ratio(results, "Partwise", "Spring Batch")
    share = results["Partwise"].megabytes / results["Spring Batch"].megabytes
    print(f"  in {share:.2f} of its memory")
    spring.print_lines(job)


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
            entrants["Spring Batch"] = lambda: checked(
                lambda: spring.run("access", db, source=spring.jdbc(db))
            )
        results = alternate(rounds, entrants)
    if not mysql:
        beside_spring(results, "access")
        ratio(results, "Partwise", "floor")
    ratio(results, "Partwise, parallel merge", "plain SQL", "ConnectorX and DuckDB")
    return ratio(results, "Partwise", "plain SQL", "ConnectorX and DuckDB")


def generate_loans(folder: str, files: int, rows: int) -> None:
    script = str(BENCH / "peers/loans_generate.py")
    subprocess.run([sys.executable, script, folder, "--files", str(files), "--rows", str(rows)], check=True)


def loan_totals(db: Database) -> object:
    return digest(db, "SELECT isbn, loans, 0, 0 FROM loan_total")


def prepare_loans(db: Database, folder: str) -> None:
    """Makes the files, and leaves totals in the database that a plain recount agrees with."""
    generate_loans(folder, 146, 12_000_000)
    load(db, "loans.postgres.sql")
    print(f"  the whole job, with its update, takes {partwise('loans', db, LOANS=folder).seconds:.2f} s")
    recount = [sys.executable, str(BENCH / "peers/loans_check.py"), folder, db.url]
    subprocess.run(recount, stdout=subprocess.DEVNULL, check=True)


def checked_loans(db: Database) -> Checked:
    """Against the totals that the database has now."""
    wanted = loan_totals(db)

    def checked(run: Callable[[], Sample]) -> Sample:
        db.execute("TRUNCATE loan_total")
        sample = run()
        expect(loan_totals(db), wanted, "loans")
        return sample

    return checked


def loans(rounds: int) -> float:
    with scratch("loans") as db, tempfile.TemporaryDirectory() as folder:
        prepare_loans(db, folder)
        checked = checked_loans(db)
        entrants = {
            "Partwise": lambda: checked(lambda: partwise("loans", db, "--skip", "apply", LOANS=folder)),
            "DuckDB": lambda: checked(lambda: peer("loans_duckdb", folder, db.url, line=-2)),
            "Spring Batch": lambda: checked(lambda: spring.run("loans", db, folder=folder)),
        }
        results = alternate(rounds, entrants)
    beside_spring(results, "loans")
    return ratio(results, "Partwise", "DuckDB")


def checked_copy(old: Database, new: Database) -> Checked:
    everything = "SELECT member::text, 0, 0, 0 FROM member"
    wanted = digest(old, everything)

    def checked(run: Callable[[], Sample]) -> Sample:
        new.execute("TRUNCATE member")
        sample = run()
        expect(digest(new, everything), wanted, "copy")
        return sample

    return checked


def copy(rounds: int) -> float:
    with scratch("old") as old, scratch("new") as new, scratch("between", mysql=True) as between:
        load(old, "member.postgres.sql", MEMBERS)
        load(new, "member.postgres.sql")
        between.execute("""CREATE TABLE member (id bigint PRIMARY KEY, name text, email text, balance decimal(12,2),
                           birth_date date, joined_at timestamp(6) NULL, active boolean, profile json)""")
        checked = checked_copy(old, new)

        def to_mariadb() -> Sample:
            """Its rows are checked when they have come back."""
            between.execute("TRUNCATE member")
            return partwise("copy", old, NEW_URL=between.url)

        entrants = {
            "Partwise": lambda: checked(lambda: partwise("copy", old, NEW_URL=new.url)),
            "COPY through a pipe": lambda: checked(lambda: peer("copy_pipe", old.url, new.url)),
            "two pipes at once": lambda: checked(lambda: peer("copy_pipe", old.url, new.url, "--pipes=2")),
            "Spring Batch": lambda: checked(lambda: spring.run("copy", new, source=spring.jdbc(old))),
            "Partwise, to MariaDB": to_mariadb,
            "Partwise, from MariaDB": lambda: checked(lambda: partwise("copy", between, NEW_URL=new.url)),
        }
        results = alternate(rounds, entrants)
    beside_spring(results, "copy")
    ratio(results, "two pipes at once", "COPY through a pipe")
    return ratio(results, "Partwise", "COPY through a pipe")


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

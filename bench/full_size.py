"""Time and memory at full size, beside a tenth of it."""

import shutil
import sys
import tempfile
from collections.abc import Callable

from harness import (
    PARTWISE,
    Sample,
    alternate,
    expect,
    load,
    measure,
    partwise,
    partwise_merging_in_parallel,
    peer,
    ratio,
    scratch,
)
from peers.common import Database
from versus import LOG_ROWS, checked_statistics, generate_loans, loan_totals, one_row_partitions


def need_disk(gigabytes: int) -> None:
    if shutil.disk_usage(tempfile.gettempdir()).free < gigabytes * 1e9:
        sys.exit(f"this workload needs {gigabytes} GB free in {tempfile.gettempdir()}")


def tenfold(rounds: int, at_size: dict[str, list[Sample]]) -> None:
    ratio(alternate(rounds, {name: samples.pop for name, samples in at_size.items()}), *reversed(at_size))


def access(rounds: int) -> None:
    need_disk(20)
    samples = {}
    for rows in (LOG_ROWS, LOG_ROWS * 10):
        with scratch("access") as db:
            load(db, "access_log.postgres.sql", rows)
            checked = checked_statistics(db)
            samples[f"{rows:,} rows"] = [checked(lambda: partwise("access", db)) for _ in range(rounds)]
    tenfold(rounds, samples)


def loans(rounds: int) -> None:
    need_disk(20)
    samples: dict[str, list[Sample]] = {}
    for files, rows in ((146, 12_000_000), (1460, 120_000_000)):
        with scratch("loans") as db, tempfile.TemporaryDirectory() as folder:
            generate_loans(folder, files, rows)
            peer("loans_duckdb", folder, db.url)
            wanted = loan_totals(db)
            for _ in range(rounds):
                db.execute("TRUNCATE loan_total")
                samples.setdefault(f"{rows:,} rows", []).append(
                    partwise("loans", db, "--skip", "apply", LOANS=folder)
                )
                expect(loan_totals(db), wanted, "loans")
    tenfold(rounds, samples)


def sum_groups(count: int, name: str, run: Callable[[Database], Sample]) -> None:
    """A tenth of the groups have two rows, far apart."""
    with scratch("groups") as db:
        ids = f"generate_series(1::bigint, {count * 11 // 10})"
        # Unlogged only to be made sooner. The table that is written is logged.
        db.execute(
            f"CREATE UNLOGGED TABLE event AS SELECT id, id * 7919 % {count} AS k FROM (SELECT {ids} id) g"
        )
        db.execute("ALTER TABLE event ADD PRIMARY KEY (id); CREATE TABLE per_key (k bigint, total bigint)")
        db.execute("VACUUM ANALYZE event")
        alternate(1, {name: lambda: run(db)})
        wanted = [(count, *db.execute("SELECT sum(id), sum(k::numeric * id) FROM event")[0])]
        found = db.execute("SELECT count(*), sum(total), sum(k::numeric * total) FROM per_key")
        expect(found, wanted, "groups")


def groups(_rounds: int) -> None:
    need_disk(8)
    sum_groups(20_000_000, "20M groups", lambda db: partwise("groups", db, "--memory", "256MB"))


def merge(_rounds: int) -> None:
    need_disk(40)
    with tempfile.TemporaryDirectory() as folder:
        flags = ["--memory", "256MB", "--scratch", folder]
        name = "200M groups, parallel merge"
        sum_groups(200_000_000, name, lambda db: partwise_merging_in_parallel("groups", db, *flags))


def partitions(rounds: int) -> None:
    def time_status(env: dict[str, str]) -> None:
        alternate(3, {"status of that run": lambda: measure([PARTWISE, "status", "1"], env)[0]})

    with scratch("dispatch") as db:
        entrants = {
            "10,000 partitions": lambda: one_row_partitions(db, 10_000),
            "100,000 partitions": lambda: one_row_partitions(db, 100_000, time_status),
        }
        ratio(alternate(rounds, entrants), *reversed(entrants))

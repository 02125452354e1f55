"""Time and memory at full size, beside a tenth of it."""

import shutil
import sys
import tempfile

from harness import PARTWISE, Sample, alternate, expect, load, measure, partwise, peer, ratio, scratch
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


def groups(_rounds: int) -> None:
    need_disk(8)
    count = 20_000_000
    with scratch("groups") as db:
        db.execute(
            f"CREATE TABLE event AS SELECT id, id * 7919 % {count} AS k FROM generate_series(1::bigint, {count * 11 // 10}) id"
        )
        db.execute("ALTER TABLE event ADD PRIMARY KEY (id); CREATE TABLE per_key (k bigint, total bigint)")
        db.execute("VACUUM ANALYZE event")
        alternate(1, {"20M groups, --memory 256MB": lambda: partwise("groups", db, "--memory", "256MB")})
        wanted = [(count, *db.execute("SELECT sum(id), sum(k::numeric * id) FROM event")[0])]
        expect(
            db.execute("SELECT count(*), sum(total), sum(k::numeric * total) FROM per_key"), wanted, "groups"
        )


def partitions(rounds: int) -> None:
    def time_status(env: dict[str, str]) -> None:
        alternate(3, {"status of that run": lambda: measure([PARTWISE, "status", "1"], env)[0]})

    with scratch("dispatch") as db:
        entrants = {
            "10,000 partitions": lambda: one_row_partitions(db, 10_000),
            "100,000 partitions": lambda: one_row_partitions(db, 100_000, time_status),
        }
        ratio(alternate(rounds, entrants), *reversed(entrants))

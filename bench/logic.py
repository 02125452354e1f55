"""What business logic costs: expressions, a lookup, and a Java processor."""

import subprocess
import tempfile
from collections.abc import Callable
from functools import partial

from harness import BENCH, Sample, alternate, expect, load, partwise, peer, ratio, scratch
from versus import MEMBERS, digest, generate_loans, loan_totals

WEIGHTS = 500_000


def expressions(rounds: int) -> None:
    with scratch("loans") as db, tempfile.TemporaryDirectory() as folder:
        generate_loans(folder, 146, 12_000_000)

        def duckdb(variant: str) -> Sample:
            return peer("loans_duckdb", folder, db.url, variant, line=-2)

        # DuckDB's totals are the answers, and every book that it has seen gets a weight.
        duckdb("plain")
        wanted = {"plain": loan_totals(db)}
        db.execute("CREATE TABLE book_weight (isbn text PRIMARY KEY, weight integer)")
        db.execute("INSERT INTO book_weight SELECT isbn, 1 + isbn::bigint % 7 FROM loan_total")
        missing = WEIGHTS - db.execute("SELECT count(*) FROM book_weight")[0][0]
        db.execute(f"INSERT INTO book_weight SELECT 1e12 + n, 1 FROM generate_series(1, {missing}) n")
        db.execute("VACUUM ANALYZE book_weight")
        for variant in ("computed", "decimal", "lookup"):
            duckdb(variant)
            wanted[variant] = loan_totals(db)

        def checked(variant: str, run: Callable[[], Sample]) -> Sample:
            db.execute("TRUNCATE loan_total")
            sample = run()
            expect(loan_totals(db), wanted[variant], variant)
            return sample

        def ours(variant: str, job: str, *flags: str) -> Callable[[], Sample]:
            return partial(checked, variant, partial(partwise, job, db, *flags, LOANS=folder))

        entrants: dict[str, Callable[[], Sample]] = {
            "plain": ours("plain", "loans", "--skip", "apply"),
            "where and an integer column": ours("computed", "loans-computed"),
            "where and a rounded decimal": ours("decimal", "loans-decimal"),
            "lookup": ours("lookup", "loans-lookup"),
            "DuckDB's join": partial(checked, "lookup", partial(duckdb, "lookup")),
        }
        results = alternate(rounds, entrants)
    ratio(results, "where and an integer column", "plain")
    ratio(results, "where and a rounded decimal", "plain")
    ratio(results, "lookup", "DuckDB's join")


def build_processor(folder: str) -> str:
    """Returns its class path."""
    sdk = BENCH.parent / "sdk/java"
    goals = ["compile", "dependency:copy-dependencies", "-DincludeScope=runtime"]
    subprocess.run(["mvn", "-q", "-B", "-f", sdk, *goals, f"-DoutputDirectory={folder}"], check=True)
    classes = f"{folder}:{folder}/*:{sdk}/target/classes"
    subprocess.run(["javac", "-cp", classes, "-d", folder, BENCH / "jobs/Interest.java"], check=True)
    return classes


def java(rounds: int) -> None:
    with scratch("old") as old, scratch("new") as new, tempfile.TemporaryDirectory() as folder:
        classes = build_processor(folder)
        load(old, "member.postgres.sql", MEMBERS)
        load(new, "member.postgres.sql")
        rows = "SELECT (id, name, email, birth_date, joined_at, active, profile)::text, balance + {}, 0, 0 FROM member"
        wanted = {credit: digest(old, rows.format(credit)) for credit in (0, 1)}

        def checked(job: str, credit: int) -> Sample:
            new.execute("TRUNCATE member")
            sample = partwise(job, old, NEW_URL=new.url, CLASSES=classes)
            expect(digest(new, rows.format(0)), wanted[credit], job)
            return sample

        entrants: dict[str, Callable[[], Sample]] = {
            "plain copy": partial(checked, "copy", 0),
            "through Java": partial(checked, "copy-java", 1),
        }
        ratio(alternate(rounds, entrants), "through Java", "plain copy")

"""Files: one large one, other formats, Parquet as a target, and a bucket."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import duckdb
from harness import BENCH, Sample, alternate, expect, load, partwise, peer, ratio, scratch
from peers.common import Database
from versus import LOG_ROWS, checked_loans, generate_loans

LOG_FIGURES = (
    "SELECT count(*), count(DISTINCT id), sum(user_id), sum(duration_ms), max(accessed_at), "
    "min(log_date), sum(length(device_type || channel)) FROM {}"
)


def checking(db: Database, folder: str) -> Callable[[Callable[[], Sample]], Callable[[], Sample]]:
    """Wraps an entrant, whose totals must be those that DuckDB finds in the folder's CSV files."""
    peer("loans_duckdb", folder, db.url)
    checked = checked_loans(db)
    return lambda run: partial(checked, run)


def ours(db: Database, files: str, **env: str) -> Callable[[], Sample]:
    return partial(partwise, "loans-files", db, FILES=files, **env)


def join(files: list[Path], into: Path) -> None:
    with into.open("wb") as joined:
        for index, path in enumerate(files):
            with path.open("rb") as part:
                if index > 0:
                    part.readline()
                shutil.copyfileobj(part, joined)


def formats(rounds: int) -> None:
    with scratch("loans") as db, tempfile.TemporaryDirectory() as folder:
        many = f"{folder}/many"
        generate_loans(many, 146, 12_000_000)
        checked = checking(db, many)
        join(sorted(Path(many).iterdir()), Path(folder, "loans.csv"))
        rows = f"""SELECT * REPLACE ("대출건수"::bigint AS "대출건수")
                   FROM read_csv('{folder}/loans.csv', all_varchar = true)"""
        duckdb.execute(f"COPY ({rows}) TO '{folder}/loans.jsonl' (FORMAT json)")
        duckdb.execute(f"COPY ({rows}) TO '{folder}/loans.parquet'")
        os.sync()

        def theirs(name: str) -> Callable[[], Sample]:
            return partial(peer, "loans_duckdb", f"{folder}/{name}", db.url, line=-2)

        entrants = {
            "146 files": checked(ours(db, f"{many}/*.csv")),
            "one CSV": checked(ours(db, f"{folder}/loans.csv")),
            "JSON Lines": checked(ours(db, f"{folder}/loans.jsonl")),
            "DuckDB, JSON Lines": checked(theirs("loans.jsonl")),
            "Parquet": checked(ours(db, f"{folder}/loans.parquet")),
            "DuckDB, Parquet": checked(theirs("loans.parquet")),
        }
        results = alternate(rounds, entrants)
    ratio(results, "one CSV", "146 files")
    ratio(results, "JSON Lines", "DuckDB, JSON Lines")
    ratio(results, "Parquet", "DuckDB, Parquet")


def export(rounds: int) -> None:
    with scratch("access") as db, tempfile.TemporaryDirectory() as folder:
        load(db, "access_log.postgres.sql", LOG_ROWS)
        wanted = db.execute(LOG_FIGURES.format("access_log"))
        file = Path(folder, "log.parquet")

        def checked(run: Callable[[], Sample]) -> Sample:
            sample = run()
            expect(duckdb.execute(LOG_FIGURES.format(f"'{file}'")).fetchall(), wanted, "export")
            file.unlink()
            return sample

        entrants: dict[str, Callable[[], Sample]] = {
            "Partwise": partial(checked, partial(partwise, "export", db, FILE=str(file))),
            "ConnectorX and pyarrow": partial(checked, partial(peer, "access_parquet", db.url, str(file))),
        }
        ratio(alternate(rounds, entrants), "Partwise", "ConnectorX and pyarrow")


def bucket(rounds: int) -> None:
    if os.environ.get("S3_SERVER") != "minio":
        print("  left out: it needs MinIO, which micromamba installs")
        return
    url = urlsplit(os.environ["PARTWISE_TEST_S3"])
    keys = {
        "AWS_ACCESS_KEY_ID": url.username or "",
        "AWS_SECRET_ACCESS_KEY": url.password or "",
        "AWS_ENDPOINT_URL": f"http://{url.hostname}:{url.port}",
        "AWS_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    with scratch("loans") as db, tempfile.TemporaryDirectory() as folder:
        generate_loans(folder, 146, 12_000_000)
        checked = checking(db, folder)
        upload = [sys.executable, str(BENCH / "peers/upload.py"), folder, f"{url.path[1:]}/loans"]
        subprocess.run(upload, env=os.environ | keys, check=True)
        os.sync()
        entrants = {
            "folder": checked(ours(db, f"{folder}/*.csv")),
            "MinIO": checked(ours(db, f"s3:/{url.path}/loans/*.csv", **keys)),
        }
        ratio(alternate(rounds, entrants), "MinIO", "folder")

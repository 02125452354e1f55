"""Makes nas/ with 100 days of files, and nas.db with a row for each, for nightly-cleanup.toml."""

import sqlite3
from datetime import UTC, datetime, timedelta
from pathlib import Path

with sqlite3.connect("nas.db") as database:
    database.executescript("""
        DROP TABLE IF EXISTS stored_file;
        CREATE TABLE stored_file (id INTEGER PRIMARY KEY, path TEXT, created_on DATE, deleted_at TEXT);
    """)
    for age in range(100):
        day = datetime.now(UTC).date() - timedelta(days=age)
        Path(f"nas/{day:%Y/%m/%d}").mkdir(parents=True, exist_ok=True)
        for number in range(20):
            path = f"{day:%Y/%m/%d}/{number}.log"
            Path("nas", path).write_text("log\n")
            database.execute("INSERT INTO stored_file (path, created_on) VALUES (?, ?)", (path, str(day)))

"""ConnectorX partitioned read of the whole access log, written as Parquet by pyarrow."""

import argparse
import time

import connectorx
from pyarrow import parquet

from common import JOBS, Database


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url")
    parser.add_argument("file")
    args = parser.parse_args()
    db = Database(args.url)

    start = time.perf_counter()
    queries = [f"SELECT * FROM access_log WHERE {ids}" for ids in db.id_ranges(JOBS)]
    parquet.write_table(connectorx.read_sql(db.url, queries, return_type="arrow"), args.file)
    print(f"{time.perf_counter() - start:.3f}")


if __name__ == "__main__":
    main()

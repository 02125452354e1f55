"""Tables kept in step, beside the usual tool for each job."""

import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from harness import (
    PARTWISE,
    Sample,
    alternate,
    expect,
    expect_tasks_done,
    load,
    make_tasks,
    measure,
    partwise,
    ratio,
    scratch,
)
from peers.common import Database
from versus import MEMBERS

MOVED = 1_000_000
WATCHED = 5_000_000
CHANGES = 1_000
COLUMNS = ["name", "email", "balance", "birth_date", "updated_at", "points", "tier"]
# One statement for each planted difference, by the id of its row.
DIFFERENCES = {
    7: "DELETE FROM member",
    150_001: "UPDATE member SET name = name || '!'",
    300_001: "UPDATE member SET email = NULL",
    450_001: "UPDATE member SET balance = balance + 0.01",
    600_001: "UPDATE member SET birth_date = birth_date + 1",
    750_001: "UPDATE member SET updated_at = updated_at + interval '1 microsecond'",
    900_001: "UPDATE member SET points = points + 1",
    1_050_001: "UPDATE member SET tier = upper(tier)",
    1_200_001: "DELETE FROM member",
}
EXTRA_ROW = MEMBERS + 1


def digest(db: Database, where: str = "true") -> tuple[int, int]:
    """A count and a checksum of the members that come out alike in MariaDB and PostgreSQL."""
    time = "updated_at" if db.mysql else "to_char(updated_at, 'YYYY-MM-DD HH24:MI:SS.US')"
    row = f"concat_ws('|', id, name, email, balance, birth_date, {time}, points, tier)"
    hexadecimal = f"left(md5({row}), 8)"
    number = (
        f"CAST(conv({hexadecimal}, 16, 10) AS signed)"
        if db.mysql
        else f"('x' || {hexadecimal})::bit(32)::bigint"
    )
    [(count, total)] = db.execute(f"SELECT count(*), sum({number}) FROM member WHERE {where}")
    return int(count), int(total or 0)


def pgloader(old: Database, new: Database, options: str) -> Sample:
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "member.load")
        script.write_text(f"""
            LOAD DATABASE FROM {old.url} INTO {new.url}
            WITH {options}
            CAST type datetime to timestamp drop typemod
            ALTER SCHEMA '{old.name}' RENAME TO 'public';""")
        return measure(["pgloader", "--root-dir", folder, str(script)], {})[0]


def create(rounds: int) -> None:
    with scratch("old", mysql=True) as old, scratch("new") as new:
        load(old, "member.mysql.sql", MEMBERS)
        wanted = digest(old)

        def checked(run: Callable[[], Sample]) -> Sample:
            new.execute("DROP TABLE IF EXISTS member")
            sample = run()
            expect(digest(new), wanted, "the new table")
            keys = "SELECT count(*) FROM pg_index WHERE indrelid = 'member'::regclass AND indisprimary"
            expect(new.execute(keys), [(1,)], "the new table's key")
            return sample

        readers = "workers = 4, concurrency = 2, multiple readers per thread, rows per range = 50000"
        entrants = {
            "Partwise": lambda: checked(lambda: partwise("create", old, NEW_URL=new.url)),
            "pgloader": lambda: checked(lambda: pgloader(old, new, "create tables")),
            "pgloader, several readers": lambda: checked(lambda: pgloader(old, new, readers)),
        }
        ratio(alternate(rounds, entrants), "Partwise", "pgloader", "pgloader, several readers")


def verify(rounds: int) -> None:
    planted = {*DIFFERENCES, EXTRA_ROW}

    def ours(old: Database, new: Database) -> Sample:
        with tempfile.TemporaryDirectory() as folder:
            state = f"sqlite://{folder}/state.db"
            sample = partwise("verify", old, "--state", state, NEW_URL=new.url)
            rejects = json.loads(
                subprocess.check_output([PARTWISE, "rejects", "1", "--json", "--state", state])
            )
        found = {int(number) for it in rejects for number in re.findall(r"\bid = (\d+)", it["cause"])}
        expect(found, planted, "verify")
        return sample

    def reladiff(old: Database, new: Database) -> Sample:
        command = [str(Path(sys.executable).with_name("reladiff")), old.url, "member", new.url, "member"]
        columns = [flag for name in COLUMNS for flag in ("--columns", name)]
        # Its sorting fails on a NULL.
        options = ["--threads", "2", "--assume-unique-key", "--skip-sort-results"]
        sample, output = measure([*command, *columns, *options], {"COLUMNS": "1000"})
        expect({int(line.split()[1].rstrip(",")) for line in output.splitlines()}, planted, "reladiff")
        return sample

    with scratch("old", mysql=True) as old, scratch("new") as new:
        load(old, "member.mysql.sql", MEMBERS)
        partwise("create", old, NEW_URL=new.url)
        for row, statement in DIFFERENCES.items():
            new.execute(f"{statement} WHERE id = {row}")
        new.execute(f"INSERT INTO member SELECT {EXTRA_ROW}, {', '.join(COLUMNS)} FROM member WHERE id = 1")
        new.execute("VACUUM (FREEZE, ANALYZE) member")
        entrants = {"Partwise": lambda: ours(old, new), "reladiff": lambda: reladiff(old, new)}
        ratio(alternate(rounds, entrants), "Partwise", "reladiff")


def pt_archiver(old: Database, new: Database) -> Sample:
    def table(db: Database) -> str:
        return f"h={db.host},P={db.port},u={db.user},p={db.password},D={db.name},t=member,L=1"

    command = ["pt-archiver", "--source", table(old), "--dest", table(new), "--where", f"id <= {MOVED}"]
    bulk = ["--bulk-insert", "--bulk-delete", "--limit", "10000", "--commit-each"]
    # Its bulk file takes no utf8mb4, which these rows do not need.
    charset = ["--charset", "utf8", "--no-check-charset"]
    return measure([*command, *bulk, *charset, "--no-version-check"], {})[0]


def move(rounds: int) -> None:
    def checked(run: Callable[[Database, Database], Sample]) -> Sample:
        with scratch("old", mysql=True) as old, scratch("new", mysql=True) as new:
            load(old, "member.mysql.sql", MEMBERS)
            load(new, "member.mysql.sql")
            wanted = [digest(old, f"id > {MOVED}"), digest(old, f"id <= {MOVED}")]
            sample = run(old, new)
            expect([digest(old), digest(new)], wanted, "the move")
        return sample

    entrants = {
        "Partwise": lambda: checked(lambda old, new: partwise("move", old, NEW_URL=new.url)),
        "pt-archiver": lambda: checked(pt_archiver),
    }
    ratio(alternate(rounds, entrants), "Partwise", "pt-archiver")


def since(rounds: int) -> None:
    with scratch("old", mysql=True) as old, scratch("new") as new, scratch("whole") as whole:
        load(old, "member.mysql.sql", WATCHED)
        old.execute("CREATE INDEX by_time ON member (updated_at)")
        for target in (new, whole):
            partwise("create", old, NEW_URL=target.url)
        # The first run takes every row, and sets the mark.
        partwise("since", old, NEW_URL=new.url)

        def changes() -> Sample:
            changed = f"id % {WATCHED // CHANGES} = 0"
            old.execute(f"UPDATE member SET points = points + 1, updated_at = now(6) WHERE {changed}")
            sample = partwise("since", old, NEW_URL=new.url)
            expect(digest(new), digest(old), "since")
            return sample

        def full_copy() -> Sample:
            whole.execute("TRUNCATE member")
            sample = partwise("copy", old, NEW_URL=whole.url)
            expect(digest(whole), digest(old), "the full copy")
            return sample

        ratio(alternate(rounds, {"since": changes, "full copy": full_copy}), "since", "full copy")


def tenants(rounds: int) -> None:
    """What one run of a set costs, in a small set and in a large one."""

    def one_set(db: Database, count: int) -> Sample:
        make_tasks(db, count)
        sample = partwise("tenants", db, "--each", f"tenant=1..{count}")
        expect_tasks_done(db, "tenants")
        return sample

    with scratch("tenants") as db:
        entrants = {
            "10": lambda: one_set(db, 10),
            "100": lambda: one_set(db, 100),
            "1000": lambda: one_set(db, 1000),
        }
        for count, sample in alternate(rounds, entrants).items():
            print(f"  each of {count} tenants takes {sample.seconds / int(count) * 1000:.1f} ms")

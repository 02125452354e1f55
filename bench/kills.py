"""Partwise and Spring Batch are each killed half way. What does it take to finish, and is it right?"""

import functools
import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass

import spring
from harness import BENCH, PARTWISE, Sample, load, scratch
from peers.common import Database
from versus import LOG_ROWS, MEMBERS, Checked, checked_copy, checked_loans, checked_statistics, prepare_loans

# A kill may come while the rows are read, or while the results are written.
SHARES = (0.5, 0.85)


@dataclass(frozen=True)
class Entrant:
    name: str
    new_command: Callable[[], list[str]]
    env: dict[str, str]
    # What it prints once its work begins, if that is later than its start.
    ready: str = ""
    # What to add to the command if that is refused after a kill.
    recovery: tuple[str, ...] = ()


def run_for(entrant: Entrant, command: list[str], folder: str, limit: float | None) -> tuple[int, float]:
    """The exit status and the seconds of work. It is killed once it has worked for `limit` seconds."""
    env = os.environ | entrant.env
    with subprocess.Popen(
        command, cwd=folder, env=env, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as process:
        if entrant.ready and process.stdout:
            next((line for line in process.stdout if line.strip() == entrant.ready), None)
        start = time.perf_counter()
        try:
            process.communicate(timeout=limit)
        except subprocess.TimeoutExpired:
            process.kill()
        return process.wait(), time.perf_counter() - start


def undisturbed(entrant: Entrant) -> Sample:
    with tempfile.TemporaryDirectory() as folder:
        return Sample(run_for(entrant, entrant.new_command(), folder, None)[1])


def killed_and_finished(entrant: Entrant, whole: float, share: float) -> Sample:
    command = entrant.new_command()
    with tempfile.TemporaryDirectory() as folder:
        status, _ = run_for(entrant, command, folder, whole * share)
        if status >= 0:
            print(f"  {entrant.name} had ended before the kill at {share:.0%}")
            return Sample(0)
        needs = "the same command"
        status, seconds = run_for(entrant, command, folder, None)
        if status != 0:
            needs = f"the same command is refused; with {' '.join(entrant.recovery)} it"
            status, seconds = run_for(entrant, [*command, *entrant.recovery], folder, None)
    outcome = f"exits {status} after {seconds:.1f} s, or {seconds / whole:.0%} of a whole run"
    print(f"  {entrant.name}, killed at {share:.0%}: {needs} {outcome}", flush=True)
    return Sample(seconds)


def kill_both(job: str, checked: Checked, ours: Entrant, target: Database, **settings: str) -> None:
    """`checked` ends the benchmark if a result is wrong."""
    theirs = Entrant(
        "Spring Batch", lambda: spring.command(job, target, **settings), {}, "started", ("--recover=true",)
    )
    print(f" {job}", flush=True)
    for entrant in (ours, theirs):
        whole = checked(functools.partial(undisturbed, entrant)).seconds
        for share in SHARES:
            checked(functools.partial(killed_and_finished, entrant, whole, share))


def partwise(job: str, *flags: str, **env: str) -> Entrant:
    return Entrant("Partwise", lambda: [PARTWISE, "run", str(BENCH / f"jobs/{job}.toml"), *flags], env)


def kills(_rounds: int) -> None:
    with scratch("access") as db:
        load(db, "access_log.postgres.sql", LOG_ROWS)
        ours = partwise("access", APP_URL=db.url)
        kill_both("access", checked_statistics(db), ours, db, source=spring.jdbc(db))
    with scratch("loans") as db, tempfile.TemporaryDirectory() as folder:
        prepare_loans(db, folder)
        ours = partwise("loans", "--skip", "apply", APP_URL=db.url, LOANS=folder)
        kill_both("loans", checked_loans(db), ours, db, folder=folder)
    with scratch("old") as old, scratch("new") as new:
        load(old, "member.postgres.sql", MEMBERS)
        load(new, "member.postgres.sql")
        ours = partwise("copy", APP_URL=old.url, NEW_URL=new.url)
        kill_both("copy", checked_copy(old, new), ours, new, source=spring.jdbc(old))

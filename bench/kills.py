"""Partwise and Spring Batch are each killed half way. What does it take to finish, and is it right?"""

import functools
import os
import signal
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
    # How it refuses the same command after a kill, and what to add to the command then.
    refusal: str = ""
    recovery: tuple[str, ...] = ()


@dataclass(frozen=True)
class Exit:
    status: int
    seconds: float
    output: str

    def of_success(self) -> "Exit":
        if self.status != 0:
            raise SystemExit(f"exit {self.status}: {self.output}")
        return self


def run_for(entrant: Entrant, command: list[str], folder: str, limit: float | None) -> Exit:
    """It is killed once it has worked for `limit` seconds."""
    env = os.environ | entrant.env
    with subprocess.Popen(
        command, cwd=folder, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        output = ""
        while entrant.ready and process.stdout and (line := process.stdout.readline()):
            output += line
            if line.strip() == entrant.ready:
                break
        start = time.perf_counter()
        try:
            output += process.communicate(timeout=limit)[0]
        except subprocess.TimeoutExpired:
            process.kill()
        return Exit(process.wait(), time.perf_counter() - start, output)


def undisturbed(entrant: Entrant) -> Sample:
    with tempfile.TemporaryDirectory() as folder:
        return Sample(run_for(entrant, entrant.new_command(), folder, None).of_success().seconds)


def killed_and_finished(entrant: Entrant, whole: float, share: float) -> Sample:
    command = entrant.new_command()
    with tempfile.TemporaryDirectory() as folder:
        first = run_for(entrant, command, folder, whole * share)
        if first.status != -signal.SIGKILL:
            first.of_success()
            print(f"  {entrant.name} had ended before the kill at {share:.0%}")
            return Sample(0)
        needs = "the same command"
        last = run_for(entrant, command, folder, None)
        if entrant.refusal and entrant.refusal in last.output:
            needs = f"the same command is refused; with {' '.join(entrant.recovery)} it"
            last = run_for(entrant, [*command, *entrant.recovery], folder, None)
    seconds = last.of_success().seconds
    outcome = f"finishes in {seconds:.1f} s, or {seconds / whole:.0%} of a whole run"
    print(f"  {entrant.name}, killed at {share:.0%}: {needs} {outcome}", flush=True)
    return Sample(seconds)


def kill_both(job: str, checked: Checked, ours: Entrant, target: Database, **settings: str) -> None:
    """`checked` ends the benchmark if a result is wrong."""
    theirs = Entrant(
        "Spring Batch",
        lambda: spring.command(job, target, **settings),
        {},
        "started",
        "JobExecutionAlreadyRunningException",
        ("--recover=true",),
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

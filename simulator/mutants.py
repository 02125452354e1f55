"""Puts each fault of mutants.toml into a copy of the source, and has the simulator find it."""

import argparse
import os
import re
import subprocess
import sys
import time
import tomllib
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
COPY = ROOT / "target/mutants"
SIMULATOR = COPY / "target/simulator/partwise-simulator"
SECONDS = 60


@dataclass
class Mutant:
    name: str
    edit: list[dict[str, str]]
    workload: str | None = None
    seed: int | None = None


def read_mutants() -> list[Mutant]:
    listed = tomllib.loads((ROOT / "simulator/mutants.toml").read_text())
    return [Mutant(**keys) for keys in listed["mutant"]]


def mutated_files(mutants: list[Mutant]) -> dict[str, str]:
    texts: dict[str, str] = {}
    for mutant in mutants:
        # Several names may be given, to look for the seeds of all in one search.
        is_on = f'std::env::var("MUTANT").is_ok_and(|names| names.contains("{mutant.name}"))'
        for edit in mutant.edit:
            file, before = edit["file"], edit["before"]
            text = texts.get(file) or (ROOT / file).read_text()
            if text.count(before) != 1:
                sys.exit(f"{mutant.name}: {file} has {before!r} {text.count(before)} times")
            inserted = edit["insert"].replace("MUTANT", is_on)
            texts[file] = text.replace(before, f"{inserted}\n{before}")
    return texts


def remove_stale_files(tracked: set[str]) -> None:
    """An old copy of a file that has moved would clash with the new one."""
    for folder in {file.split("/")[0] for file in tracked}:
        for copy in (COPY / folder).rglob("*"):
            if copy.is_file() and str(copy.relative_to(COPY)) not in tracked:
                copy.unlink()


def build(mutated: dict[str, str]) -> None:
    tracked = set(subprocess.check_output(["git", "ls-files"], cwd=ROOT, text=True).splitlines())
    remove_stale_files(tracked)
    for file in tracked:
        wanted = mutated[file].encode() if file in mutated else (ROOT / file).read_bytes()
        copy = COPY / file
        # A file that is left alone is not compiled again.
        if not copy.exists() or copy.read_bytes() != wanted:
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(wanted)
    command = ["cargo", "build", "--locked", "--profile=simulator", "--package=partwise-simulator"]
    subprocess.run([*command, "--target-dir=target"], cwd=COPY, check=True)


def simulate(mutant: str, *arguments: str) -> subprocess.CompletedProcess[str]:
    environment = os.environ | {"MUTANT": mutant}
    command = [str(SIMULATOR), *arguments]
    return subprocess.run(command, check=False, env=environment, capture_output=True, text=True)


def search(mutant: Mutant, seconds: int) -> bool:
    """Starts from the first seed, and prints what it finds."""
    narrowing = ["--workload", mutant.workload] if mutant.workload else []
    began = time.monotonic()
    output = simulate(mutant.name, "1000000000", f"--seconds={seconds}", *narrowing).stdout
    took = time.monotonic() - began
    found = re.search(r"VIOLATION: (.*)\n(?:.*\n)*?seed (\d+) has failed", output)
    if not found:
        print(f"MISSED  {mutant.name}: {output.splitlines()[-1]}")
        return False
    violation, seed = found.groups()
    if simulate("", f"--seed={seed}").returncode != 0:
        print(f"FAILED  {mutant.name}: seed {seed} fails without it too")
        return False
    print(f"{took:4.0f} s  {mutant.name}: seed {seed}, {violation[:100]}")
    return True


def is_found(mutant: Mutant, seconds: int) -> bool:
    if mutant.seed is None:
        return search(mutant, seconds)
    if simulate(mutant.name, f"--seed={mutant.seed}").returncode == 1:
        print(f"  kept  {mutant.name}: seed {mutant.seed}")
        return True
    print(f"STALE   {mutant.name}: seed {mutant.seed} no longer finds it; keep another")
    search(mutant, seconds)
    return False


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="?", default="", help="tries those with this in their name")
    parser.add_argument("--seconds", type=int, default=SECONDS, help="for each search")
    parser.add_argument("--check", action="store_true", help="only sees that each edit fits")
    arguments = parser.parse_args()
    mutants = read_mutants()
    mutated = mutated_files(mutants)
    if arguments.check:
        return
    build(mutated)
    missed = 0
    for mutant in mutants:
        if arguments.words in mutant.name:
            missed += not is_found(mutant, arguments.seconds)
        sys.stdout.flush()
    sys.exit(1 if missed else 0)


if __name__ == "__main__":
    main()

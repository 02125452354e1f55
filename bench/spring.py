"""Spring Batch as a peer: its jobs are in peers/spring."""

import functools
import os
import subprocess
import uuid
from pathlib import Path
from urllib.parse import quote

from harness import BENCH, Sample, measure
from peers.common import Database

PROJECT = BENCH / "peers/spring"
# The fastest settings of those that docs/performance.md lists. Of two equals, the smaller.
COLLECTOR = "-XX:+UseParallelGC"
HEAPS = {"access": "512m", "loans": "1g", "copy": "128m"}
CHUNKS = {"access": "10000", "loans": "10000", "copy": "2000"}


@functools.cache
def build() -> Path:
    subprocess.run(["mvn", "--batch-mode", "--quiet", "--file", PROJECT, "package"], check=True)
    return PROJECT / "target/peer.jar"


def jdbc(db: Database) -> str:
    return f"jdbc:postgresql://{db.host}:{db.port}/{db.name}?user={db.user}&password={quote(db.password)}"


def command(job: str, target: Database, **settings: str) -> list[str]:
    """It starts a new instance of the job, and if it is given again, goes on with that."""
    java = Path(os.environ["JAVA_HOME"], "bin/java") if "JAVA_HOME" in os.environ else "java"
    settings |= {"spring.profiles.active": job, "instance": str(uuid.uuid4()), "target": jdbc(target)}
    settings["chunk"] = CHUNKS[job]
    options = [f"--{name}={value}" for name, value in settings.items()]
    return [str(java), COLLECTOR, f"-Xmx{HEAPS[job]}", "-jar", str(build()), *options]


def run(job: str, target: Database, **settings: str) -> Sample:
    """The job times itself, which leaves out the start of the JVM and of Spring."""
    sample, output = measure(command(job, target, **settings), {})
    return Sample(float(output.split()[-1]), sample.megabytes)


def lines_of_code(*files: Path) -> int:
    lines = [line.strip() for file in files for line in file.read_text().splitlines()]
    return sum(bool(line) and not line.startswith(("#", "/", "*", "import ", "package ")) for line in lines)


def print_lines(job: str) -> None:
    sources = PROJECT / "src/main/java/peer"
    own = lines_of_code(sources / f"{job.title()}Job.java")
    shared = lines_of_code(sources / "Main.java", sources / "Partitions.java")
    ours = lines_of_code(BENCH / f"jobs/{job}.toml")
    print(f"  lines: {ours} of TOML; {own} of Java, and {shared} that its jobs share", flush=True)

"""Runs the chart's pods as containers, through what a cluster would do to them."""

import os
import tempfile
import uuid
from contextlib import ExitStack, chdir
from pathlib import Path
from urllib.parse import urlsplit

import monthly_load
from containers import Container, engine, read_chart
from shell import expect, run, until

DEMAND = "SELECT partitions FROM partwise_demand"
WORKER_MEBIBYTES = 256
# Enough to start in, and far less than the budget that such a worker is told to have.
TOO_FEW_MEBIBYTES = 40


def bucket_variables() -> dict[str, str]:
    server = urlsplit(os.environ["PARTWISE_TEST_S3"])
    bucket = f"s3:/{server.path}/{uuid.uuid4().hex}"
    return {
        "AWS_ACCESS_KEY_ID": server.username or "",
        "AWS_SECRET_ACCESS_KEY": server.password or "",
        "AWS_ENDPOINT_URL": f"http://{server.hostname}:{server.port}",
        "BUCKET": bucket,
        "PARTWISE_SCRATCH": f"{bucket}/scratch",
    }


class Cluster:
    def __init__(self, stack: ExitStack, tag: str) -> None:
        self.stack = stack
        server = os.environ["PARTWISE_TEST_POSTGRES"]
        run("psql", "-X", server, "-c", "CREATE DATABASE rehearsal")
        stack.callback(run, "psql", "-X", server, "-c", "DROP DATABASE rehearsal WITH (FORCE)")
        self.url = f"{server.rpartition('/')[0]}/rehearsal"
        certificates = os.environ["PARTWISE_TEST_SERVERS"]
        repository, _, version = tag.rpartition(":")
        values = {
            "image": {"repository": repository, "tag": version},
            "jobs": {"load.toml": monthly_load.JOB, "ca.crt": Path(certificates, "ca.crt").read_text()},
            "lease": "3s",
            "job": {"enabled": True, "args": ["/jobs/load.toml"]},
            "worker": {"resources": {"limits": {"memory": f"{WORKER_MEBIBYTES}Mi"}}},
        }
        self.pods, self.jobs = read_chart(values)
        by_name = self.url.replace("127.0.0.1", "localhost")
        self.secret = bucket_variables() | {
            "PARTWISE_STATE": f"{by_name}?sslmode=verify-full&sslrootcert=/jobs/ca.crt",
            "PARTWISE_BROKER": os.environ["PARTWISE_TEST_RABBITMQ_TLS"],
            "APP_URL": by_name,
            "SERVICE": stack.enter_context(monthly_load.service(certificates)),
            "SSL_CERT_FILE": "/jobs/ca.crt",
        }

    def sql(self, query: str) -> str:
        return run("psql", "-XAt", self.url, "-c", query)

    def start(self, role: str) -> Container:
        return Container(self.stack, self.pods[role], self.jobs, self.secret)

    def start_starved_worker(self) -> Container:
        secret = self.secret | {"PARTWISE_MEMORY": "2GB"}
        return Container(self.stack, self.pods["worker"], self.jobs, secret, TOO_FEW_MEBIBYTES)

    def is_running(self) -> bool:
        return self.sql("SELECT state FROM partwise_run") == "running"

    def rows_summed(self) -> int:
        query = """SELECT coalesce(sum(rows_read + ahead), 0) FROM partwise_partition p
                   JOIN partwise_step s ON s.id = p.step WHERE s.name = 'sum' AND p.phase = 'scan'"""
        return int(self.sql(query))

    def await_progress(self, what: str) -> None:
        before = self.rows_summed()
        until(f"progress after {what}", lambda: self.rows_summed() > before or not self.is_running())
        expect(self.is_running(), f"the load goes on after {what}")


def rehearse(cluster: Cluster) -> None:
    cluster.sql(monthly_load.TABLES)
    coordinators = [cluster.start("coordinator") for _ in range(2)]
    expect(cluster.sql(DEMAND) == "0", "an idle cluster calls up no worker")
    launcher = cluster.start("run")
    until("demand for a worker", lambda: cluster.sql(DEMAND) != "0")
    workers = [cluster.start("worker")]
    cluster.await_progress("a start from zero")
    workers += [cluster.start("worker") for _ in range(2)]
    cluster.await_progress("a scale-out")
    until("every worker at work", lambda: all(worker.is_at_work() for worker in workers))
    peaks = [workers[-1].peak_mebibytes()]
    workers.pop().delete()
    cluster.await_progress("a scale-in")

    starved = cluster.start_starved_worker()
    until("a container's end", lambda: not starved.state()["Running"] or not cluster.is_running())
    expect(starved.state()["ExitCode"] == 137, "the kernel kills a worker at its memory limit")
    cluster.await_progress("that")

    run(*engine(), "kill", launcher.id)
    for old in coordinators:
        cluster.start("coordinator")
        old.delete()
    for place, old in enumerate(workers):
        workers[place] = cluster.start("worker")
        peaks.append(old.peak_mebibytes())
        old.delete()
    cluster.await_progress("the loss of its own pod, and a rolling restart")

    until("the run's end", lambda: not cluster.is_running())
    errors = cluster.sql("SELECT error FROM partwise_step")
    expect(cluster.sql("SELECT state FROM partwise_run") == "completed", f"the run completes {errors}")
    books = cluster.sql("SELECT count(*) FROM book")
    expect(cluster.sql(monthly_load.COUNT_WRONG_SUMS) == "0", f"each of {books} sums is right")
    expect(all(worker.state()["Running"] for worker in workers), "no other worker was killed")
    peaks += [worker.peak_mebibytes() for worker in workers]
    expect(max(peaks) < WORKER_MEBIBYTES, f"they stayed within {WORKER_MEBIBYTES} MiB: {peaks}")
    expect(cluster.sql(DEMAND) == "0", "demand is back at zero")


def check_image(tag: str) -> None:
    with ExitStack() as stack:
        # Podman leaves a file in its folder when a container runs out of memory.
        stack.enter_context(chdir(stack.enter_context(tempfile.TemporaryDirectory())))
        rehearse(Cluster(stack, tag))

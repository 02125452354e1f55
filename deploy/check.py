"""Checks all of deploy/ that needs no container engine.

    cargo build --release && scripts/with-servers python3 deploy/check.py

It needs helm, kubectl, kube-apiserver, etcd, docker-compose and psql on the PATH.
"""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

DEPLOY = Path(__file__).resolve().parent
CHART = str(DEPLOY / "helm/partwise")
PARTWISE = str(DEPLOY.parent / "target/release/partwise")
DEMAND = "SELECT partitions FROM partwise_demand"
JOB = """
[databases]
app = "${APP_URL}"
[[step]]
name = "add"
partition = { table = "task", count = 40 }
sql = "UPDATE task SET n = n + 1 WHERE :range"
rate = 1000
attempts = 1
"""
BUILT_IN = {
    "jobs": {"add.toml": JOB},
    "lease": "3s",
    "sharedVolumeClaim": "files",
    "worker": {"allowExec": True},
    "job": {"enabled": True, "args": ["/jobs/add.toml"]},
    "cronJobs": [{"name": "nightly", "schedule": "30 2 * * *", "args": ["/jobs/add.toml"]}],
}
OPERATORS = {name: {"enabled": True} for name in ("keda", "serviceMonitor", "alerts")}


def run(*command: str, feed: str | None = None) -> str:
    return subprocess.run(command, input=feed, stdout=subprocess.PIPE, text=True, check=True).stdout.strip()


def expect(holds: bool, what: str) -> None:
    if not holds:
        sys.exit(f"not so: {what}")
    print(f"ok: {what}", flush=True)


def until(what: str, holds: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 120
    while not holds():
        if time.monotonic() > deadline:
            sys.exit(f"never saw: {what}")
        time.sleep(0.2)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@contextmanager
def background(command: list[str], env: dict[str, str] | None = None) -> Iterator[subprocess.Popen[bytes]]:
    with subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.kill()


def render(values: dict[str, Any]) -> str:
    return run("helm", "template", "partwise", CHART, "-f", "-", feed=json.dumps(values))


def start_api_server(stack: ExitStack) -> list[str]:
    """Returns the kubectl command that reaches it, and no other cluster."""
    etcd, peers, port = f"http://127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}", free_port()
    run("openssl", "genrsa", "-out", "accounts.key", "2048")
    Path("tokens").write_text("check,admin,1,system:masters\n")
    Path("kubeconfig").touch()
    etcd_flags = f"--listen-client-urls={etcd} --advertise-client-urls={etcd} --listen-peer-urls={peers}"
    server_flags = f"""--etcd-servers={etcd} --bind-address=127.0.0.1 --advertise-address=127.0.0.1
        --secure-port={port} --cert-dir=certs --token-auth-file=tokens --endpoint-reconciler-type=none
        --service-account-key-file=accounts.key --service-account-signing-key-file=accounts.key
        --service-account-issuer=check --service-cluster-ip-range=10.0.0.0/24"""
    stack.enter_context(background(["etcd", *etcd_flags.split()]))
    stack.enter_context(background(["kube-apiserver", *server_flags.split()]))
    kubectl = ["kubectl", "--kubeconfig=kubeconfig", f"--server=https://127.0.0.1:{port}", "--token=check"]
    kubectl += ["--certificate-authority=certs/apiserver.crt", "--cache-dir=cache", "--warnings-as-errors"]
    ready = [*kubectl, "get", "--raw=/readyz"]
    until("the API server", lambda: subprocess.run(ready, capture_output=True, check=False).returncode == 0)
    return kubectl


def apply_chart(kubectl: list[str]) -> dict[str, Any]:
    """Returns each role's pod, as the API server holds it."""
    levels = [f"pod-security.kubernetes.io/{mode}=restricted" for mode in ("enforce", "warn")]
    run(*kubectl, "label", "namespace", "default", *levels)
    run(*kubectl, "create", "serviceaccount", "default")
    for values in ({}, BUILT_IN):
        run(*kubectl, "apply", "--validate=strict", "-f", "-", feed=render(values))
    workloads = json.loads(run(*kubectl, "get", "deployments,jobs", "-o", "json"))["items"]
    pods = {
        each["spec"]["template"]["spec"]["containers"][0]["name"]: each["spec"]["template"]["spec"]
        for each in workloads
    }

    def admitted(spec: dict[str, Any]) -> bool:
        pod = json.dumps({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "check"}, "spec": spec})
        create = [*kubectl, "create", "--dry-run=server", "-f", "-"]
        return subprocess.run(create, input=pod, capture_output=True, text=True, check=False).returncode == 0

    expect(all(map(admitted, pods.values())), f"the restricted level admits {', '.join(pods)}")
    expect(not admitted(pods["worker"] | {"securityContext": {}}), "and refuses a pod that may be root")
    return pods


class Pod:
    """A container's arguments, variables and probes, as a process on loopback."""

    def __init__(self, stack: ExitStack, spec: dict[str, Any], secret: dict[str, str]) -> None:
        self.port, self.grace = free_port(), spec["terminationGracePeriodSeconds"]
        container = spec["containers"][0]
        arguments = [
            word.replace("0.0.0.0:8080", f"127.0.0.1:{self.port}").replace("/jobs/", "")
            for word in container["args"]
        ]
        env = secret | {variable["name"]: variable["value"] for variable in container["env"]}
        self.process = stack.enter_context(background([PARTWISE, *arguments], env))
        for probe in {"livenessProbe", "readinessProbe"} & set(container):
            self.await_probe(container[probe]["httpGet"]["path"])

    def await_probe(self, path: str) -> None:
        def answers() -> bool:
            try:
                direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
                return bool(direct.open(f"http://127.0.0.1:{self.port}{path}").status == 200)
            except OSError:
                return False

        until(path, answers)

    def delete(self) -> None:
        self.process.terminate()
        if self.process.wait(self.grace) != 0:
            sys.exit("a pod did not drain")


def rehearse(stack: ExitStack, pods: dict[str, Any]) -> None:
    server = os.environ["PARTWISE_TEST_POSTGRES"]
    run("psql", "-X", server, "-c", "CREATE DATABASE rehearsal")
    stack.callback(run, "psql", "-X", server, "-c", "DROP DATABASE rehearsal WITH (FORCE)")
    url = f"{server.rpartition('/')[0]}/rehearsal"
    secret = {"PARTWISE_STATE": url, "APP_URL": url, "PARTWISE_BROKER": os.environ["PARTWISE_TEST_RABBITMQ"]}

    def sql(query: str) -> str:
        return run("psql", "-XAt", url, "-c", query)

    def start(role: str) -> Pod:
        return Pod(stack, pods[role], secret)

    def await_progress(what: str) -> None:
        done = sql("SELECT sum(n) FROM task")
        until(f"progress after {what}", lambda: sql("SELECT sum(n) FROM task") != done)
        expect(sql("SELECT state FROM partwise_run") == "running", f"the run goes on after {what}")

    sql(
        "CREATE TABLE task AS SELECT id, 0 AS n FROM generate_series(1, 20000) id; ALTER TABLE task ADD PRIMARY KEY (id)"
    )
    Path("add.toml").write_text(JOB)
    coordinators = [start("coordinator") for _ in range(2)]
    expect(sql(DEMAND) == "0", "an idle cluster calls up no worker")
    launcher = start("run")
    until("demand for 40 partitions", lambda: sql(DEMAND) == "40")
    workers = [start("worker") for _ in range(4)]
    await_progress("a scale-out from zero")
    for _ in range(2):
        workers.pop().delete()
    await_progress("a scale-in")
    launcher.process.kill()
    until(
        "a coordinator to take over",
        lambda: (
            "coordinator" in sql("SELECT role FROM partwise_process p JOIN partwise_run r ON r.owner = p.id")
        ),
    )
    for role, old in [("worker", pod) for pod in workers] + [("coordinator", pod) for pod in coordinators]:
        start(role)
        old.delete()
    await_progress("the loss of its own pod, and a rolling restart")
    until("the run's end", lambda: sql("SELECT state FROM partwise_run") != "running")
    expect(sql("SELECT min(n), max(n) FROM task") == "1|1", "every row was changed once")
    expect(sql(DEMAND) == "0", "demand is back at zero")


def main() -> None:
    with ExitStack() as stack:
        os.chdir(stack.enter_context(tempfile.TemporaryDirectory()))
        print(run("helm", "lint", "--strict", CHART).splitlines()[-1])
        expect(f"query: {DEMAND}" in render(BUILT_IN | OPERATORS), "the chart renders with everything on")
        services = run("docker-compose", "-f", str(DEPLOY / "compose.yaml"), "config", "--services")
        expect({"coordinator", "worker"} <= set(services.split()), "the Compose file is valid")
        rehearse(stack, apply_chart(start_api_server(stack)))


if __name__ == "__main__":
    main()

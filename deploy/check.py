"""Checks the chart against a real API server, and the Compose file. It starts no container.

    python3 deploy/check.py

It needs helm, kubectl, kube-apiserver, etcd and docker-compose on the PATH.
"""

import json
import os
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from rehearsal import DEMAND
from shell import CHART, DEPLOY, background, expect, free_port, render, run, until

BUILT_IN = {
    "jobs": {"add.toml": "[[step]]"},
    "sharedVolumeClaim": "files",
    "worker": {"allowExec": True},
    "job": {"enabled": True, "args": ["/jobs/add.toml"]},
    "cronJobs": [{"name": "nightly", "schedule": "30 2 * * *", "args": ["/jobs/add.toml"]}],
}
OPERATORS = {name: {"enabled": True} for name in ("keda", "serviceMonitor", "alerts")}


def start_api_server(stack: ExitStack) -> list[str]:
    """Returns the kubectl command that reaches it, and no other cluster."""
    etcd, peers, port = (f"http://127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}", free_port())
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


def apply_chart(kubectl: list[str]) -> None:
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


def main() -> None:
    with ExitStack() as stack:
        os.chdir(stack.enter_context(tempfile.TemporaryDirectory()))
        print(run("helm", "lint", "--strict", CHART).splitlines()[-1])
        expect(f"query: {DEMAND}" in render(BUILT_IN | OPERATORS), "the chart renders with everything on")
        expect('job!=""' not in render(OPERATORS), "its alerts look at their own release alone")
        services = run("docker-compose", "-f", str(DEPLOY / "compose.yaml"), "config", "--services")
        expect({"coordinator", "worker"} <= set(services.split()), "the Compose file is valid")
        apply_chart(start_api_server(stack))


if __name__ == "__main__":
    main()

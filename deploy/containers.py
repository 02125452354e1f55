"""Runs a pod of the chart as a container: its own arguments, variables, mounts and limits."""

import json
import os
import re
import shlex
import subprocess
import tempfile
import urllib.request
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from shell import free_port, render, run, until


def engine() -> list[str]:
    if "ENGINE" in os.environ:
        return shlex.split(os.environ["ENGINE"])
    # Podman's defaults need systemd, and its default runtime refuses a mixture of cgroups 1 and 2.
    if Path("/sys/fs/cgroup/unified").exists():
        return ["podman", "--runtime=runc", "--cgroup-manager=cgroupfs", "--events-backend=file"]
    return ["podman"]


def run_command() -> list[str]:
    """On this machine's network, so that its loopback is ours. Podman's own limits may be too high to set."""
    limits = ["--ulimit=nofile=4096:4096", "--ulimit=nproc=4096:4096"]
    return [*engine(), "run", "--network=host", "--pull=never", "--http-proxy=false", *limits]


def read_chart(values: dict[str, Any]) -> tuple[dict[str, Any], dict[str, str]]:
    """Returns each role's pod, and the job files."""
    # Only the check needs it.
    import yaml

    pods = {}
    jobs = {}
    for manifest in filter(None, yaml.safe_load_all(render(values))):
        if manifest["kind"] in ("Deployment", "Job"):
            pod = manifest["spec"]["template"]["spec"]
            pods[pod["containers"][0]["name"]] = pod
        elif manifest["kind"] == "ConfigMap":
            jobs = manifest["data"]
    return pods, jobs


def security_options(pod: dict[str, Any]) -> list[str]:
    account = pod["securityContext"]
    own = pod["containers"][0]["securityContext"]
    options = [f"--user={account['runAsUser']}:{account['runAsGroup']}"]
    options += [f"--cap-drop={name}" for name in own["capabilities"]["drop"]]
    if own["readOnlyRootFilesystem"]:
        options += ["--read-only", "--read-only-tmpfs=false"]
    if not own["allowPrivilegeEscalation"]:
        options.append("--security-opt=no-new-privileges")
    return options


def memory_options(mebibytes: int) -> list[str]:
    """With no swap, as in Kubernetes."""
    return [f"--memory={mebibytes}m", f"--memory-swap={mebibytes}m"]


def memory_limit(pod: dict[str, Any]) -> int:
    limit: str = pod["containers"][0]["resources"]["limits"]["memory"]
    return int(limit[:-2]) * {"Mi": 1, "Gi": 1024}[limit[-2:]]


def mount_options(stack: ExitStack, pod: dict[str, Any], jobs: dict[str, str]) -> list[str]:
    """Each container gets folders of its own, so none shares a file with another."""
    volumes = {volume["name"]: volume for volume in pod["volumes"]}
    options = []
    for mount in pod["containers"][0]["volumeMounts"]:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        folder.chmod(0o777)
        if "configMap" in volumes[mount["name"]]:
            for name, text in jobs.items():
                (folder / name).write_text(text)
        options.append(f"--volume={folder}:{mount['mountPath']}:{'ro' if mount.get('readOnly') else 'rw'}")
    return options


class Container:
    def __init__(
        self,
        stack: ExitStack,
        pod: dict[str, Any],
        jobs: dict[str, str],
        secret: dict[str, str],
        mebibytes: int | None = None,
    ) -> None:
        container = pod["containers"][0]
        self.grace = pod["terminationGracePeriodSeconds"]
        # Pods have addresses of their own, and these containers share one.
        self.port = free_port()
        arguments = [word.replace("0.0.0.0:8080", f"127.0.0.1:{self.port}") for word in container["args"]]
        variables = secret | {variable["name"]: variable["value"] for variable in container["env"]}
        options = [f"--env={name}={value}" for name, value in variables.items()]
        options += security_options(pod)
        options += memory_options(mebibytes or memory_limit(pod))
        options += mount_options(stack, pod, jobs)
        self.id = run(*run_command(), "--detach", *options, container["image"], *arguments)
        stack.callback(self.remove)
        for probe in ("livenessProbe", "readinessProbe"):
            if probe in container:
                self.await_probe(container[probe]["httpGet"]["path"])

    def get(self, path: str) -> str:
        """Empty unless it answers with a success."""
        try:
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            return str(direct.open(f"http://127.0.0.1:{self.port}{path}").read().decode())
        except OSError:
            return ""

    def await_probe(self, path: str) -> None:
        until(path, lambda: self.get(path) != "" or not self.state()["Running"])

    def is_at_work(self) -> bool:
        return re.search(r"^partwise_claims [1-9]", self.get("/metrics"), re.MULTILINE) is not None

    def state(self) -> dict[str, Any]:
        return dict(json.loads(run(*engine(), "inspect", "--format={{json .State}}", self.id)))

    def peak_mebibytes(self) -> int:
        """The most memory that its process has had in use."""
        status = Path(f"/proc/{self.state()['Pid']}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) // 1024

    def delete(self) -> None:
        """As the kubelet does: SIGTERM, and SIGKILL after the pod's grace period."""
        run(*engine(), "stop", f"--time={self.grace}", self.id)
        if self.state()["ExitCode"] != 0:
            raise SystemExit(f"a container did not drain: {self.logs()}")

    def logs(self) -> str:
        command = [*engine(), "logs", "--tail=20", self.id]
        return subprocess.run(command, capture_output=True, text=True, check=False).stderr

    def remove(self) -> None:
        run(*engine(), "rm", "--force", "--time=0", self.id)

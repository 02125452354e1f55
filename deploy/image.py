"""Builds the container image from a binary made on this machine, and checks it."""

import argparse
import subprocess
import tempfile
from pathlib import Path

from containers import engine
from image_files import lay_out
from rehearsal import check_image
from shell import DEPLOY

ROOT = DEPLOY.parent


def compiled() -> Path:
    subprocess.run(["cargo", "build", "--release", "--locked"], cwd=ROOT, check=True)
    return ROOT / "target/release/partwise"


def build(tag: str, binary: Path, folders: list[Path]) -> None:
    with tempfile.TemporaryDirectory() as files, tempfile.TemporaryDirectory() as nothing:
        lay_out(Path(files), binary, folders)
        options = ["--file", str(DEPLOY / "Dockerfile"), "--tag", tag, "--build-context", f"files={files}"]
        subprocess.run([*engine(), "build", "--quiet", *options, nothing], check=True)
    print(f"built {tag}", flush=True)


def arguments() -> argparse.Namespace:
    common = argparse.ArgumentParser(add_help=False)
    common.add_argument("--binary", type=Path, help="default: that of `cargo build --release`")
    common.add_argument(
        "--add",
        type=Path,
        action="append",
        default=[],
        metavar="DIR",
        help="a JRE, a Python or your programs: copied to the same path, with bin/ on the PATH",
    )
    tagged = argparse.ArgumentParser(add_help=False, parents=[common])
    tagged.add_argument("--tag", default="partwise:local")
    parser = argparse.ArgumentParser(
        prog="deploy/image",
        description=__doc__,
        epilog="ENGINE is the command that builds and runs containers. Default: podman.",
    )
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("build", parents=[tagged], help="builds the image")
    commands.add_parser(
        "check",
        parents=[tagged],
        help="builds it, and runs the chart's pods; needs helm, psql, PyYAML and scripts/with-servers",
    )
    files = commands.add_parser("files", parents=[common], help="only lays the image's files out in a folder")
    files.add_argument("folder", type=Path)
    return parser.parse_args()


def main() -> None:
    given = arguments()
    binary = given.binary or compiled()
    if given.command == "files":
        lay_out(given.folder, binary, given.add)
        return
    build(given.tag, binary, given.add)
    if given.command == "check":
        check_image(given.tag)


if __name__ == "__main__":
    main()

"""Lays out the image's files: the binary, what it needs from this machine, and nothing else."""

import re
import shutil
import subprocess
from pathlib import Path

USER = 65532
# Name resolution is a part of the C library from version 2.34 on. Before, it loads these.
RESOLVERS = ("libnss_files.so.2", "libnss_dns.so.2")
CERTIFICATES = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt")
# Partwise has its own time zones. These are for the programs that it runs.
ZONES = Path("/usr/share/zoneinfo")
LOCALES = (Path("/usr/lib/locale/C.utf8"), Path("/usr/lib/locale/C.UTF-8"))
TEXTS = {
    "etc/passwd": f"root:x:0:0::/:/sbin/nologin\npartwise:x:{USER}:{USER}::/tmp:/sbin/nologin\n",
    "etc/group": f"root:x:0:\npartwise:x:{USER}:\n",
    "etc/nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
}


def inside(root: Path, path: Path) -> Path:
    """The same path in the image, with its folder made."""
    place = root / path.relative_to("/")
    place.parent.mkdir(parents=True, exist_ok=True)
    return place


def libraries_of(program: Path) -> set[Path]:
    """With the loader. A file that is no dynamic program or library has none."""
    with program.open("rb") as file:
        if file.read(4) != b"\x7fELF":
            return set()
    listing = subprocess.run(["ldd", program], capture_output=True, text=True, check=False).stdout
    return {Path(path) for path in re.findall(r"(/\S+) \(0x", listing)}


def add_libraries(root: Path, programs: list[Path]) -> None:
    libraries = {library for program in programs for library in libraries_of(program)}
    for c_library in [library for library in libraries if library.name == "libc.so.6"]:
        for resolver in filter(Path.exists, map(c_library.with_name, RESOLVERS)):
            libraries |= {resolver, *libraries_of(resolver)}
    for library in libraries:
        if not inside(root, library).exists():
            shutil.copy(library, inside(root, library))


def add_folder(root: Path, folder: Path) -> None:
    """At the same path, since a Python knows where it was installed. Its programs join the PATH."""
    shutil.copytree(folder, inside(root, folder), symlinks=True)
    add_libraries(root, [path for path in folder.rglob("*") if path.is_file()])
    for program in sorted(folder.glob("bin/*")):
        link = root / "usr/local/bin" / program.name
        if not link.is_symlink() and not link.exists():
            link.symlink_to(program)


def lay_out(root: Path, binary: Path, folders: list[Path]) -> None:
    shutil.copy(binary, inside(root, Path("/usr/local/bin/partwise")))
    add_libraries(root, [binary])
    bundle = next((Path(path) for path in CERTIFICATES if Path(path).exists()), None)
    if bundle is None or not ZONES.exists():
        raise SystemExit("this machine has no certificates or time zones; install ca-certificates and tzdata")
    shutil.copy(bundle, inside(root, Path(CERTIFICATES[0])))
    shutil.copytree(ZONES, inside(root, ZONES), symlinks=True)
    for locale in filter(Path.exists, LOCALES):
        shutil.copytree(locale, inside(root, locale))
    for name, text in TEXTS.items():
        (root / name).write_text(text)
    for folder in folders:
        add_folder(root, folder.resolve())
    (root / "tmp").mkdir(exist_ok=True)
    # The image's user is not the one who builds it.
    subprocess.run(["chmod", "-R", "a+rX", root], check=True)
    (root / "tmp").chmod(0o1777)

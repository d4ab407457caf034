"""Builds Rankwire's wheel: the tree of `cargo xtask install`, which pip unpacks into the root of an environment.

With `pip --config-settings tree=DIR` it packs that installed tree instead of building one.
"""

from __future__ import annotations

import base64
import hashlib
import io
import re
import shutil
import subprocess
import tarfile
import tempfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
LICENCES = ["LICENSE-APACHE", "LICENSE-MIT"]
MACHINES = {62: "x86_64", 183: "aarch64"}
OLDEST_GLIBC_MINOR = 17

# A wheel cannot hold symbolic links, so `mpirun` and the rest are scripts that name themselves to `rankwire`.
ALIAS = """#!/bin/sh
self=$0
[ -L "$self" ] && self=$(readlink -f "$self")
case $self in */*) ;; *) self=./$self ;; esac
exec "${{self%/*}}/rankwire" as {name} "$@"
"""


def build_wheel(
    wheel_directory: str, config_settings: dict[str, str] | None = None, metadata_directory: str | None = None
) -> str:
    settings = config_settings or {}
    if "tree" in settings:
        return pack(Path(settings["tree"]), Path(wheel_directory))
    if not shutil.which("cargo"):
        raise SystemExit("Building Rankwire needs Rust 1.94 or later: put cargo on the PATH, or install a wheel.")
    with tempfile.TemporaryDirectory() as tree:
        subprocess.run(["cargo", "xtask", "install", "--prefix", tree], cwd=ROOT, check=True)
        return pack(Path(tree), Path(wheel_directory))


def prepare_metadata_for_build_wheel(metadata_directory: str, config_settings: dict[str, str] | None = None) -> str:
    """Lets pip resolve the other requirements before the long build."""
    folder = Path(metadata_directory, f"{release()}.dist-info")
    folder.mkdir()
    (folder / "METADATA").write_bytes(metadata())
    return folder.name


def build_sdist(sdist_directory: str, config_settings: dict[str, str] | None = None) -> str:
    tracked = subprocess.run(["git", "ls-files", "-z"], cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True).stdout
    path = Path(sdist_directory, f"{release()}.tar.gz")
    with tarfile.open(path, "w:gz") as archive:
        for name in filter(None, tracked.split("\0")):
            archive.add(ROOT / name, f"{release()}/{name}")
        entry = tarfile.TarInfo(f"{release()}/PKG-INFO")
        entry.size = len(metadata())
        archive.addfile(entry, io.BytesIO(metadata()))
    return path.name


def pack(tree: Path, folder: Path) -> str:
    """Writes the wheel of an installed tree into `folder`, and returns its name."""
    if not (tree / "bin/rankwire").is_file():
        raise SystemExit(f"{tree} has no bin/rankwire: name the --prefix of `cargo xtask install`.")
    data, info = f"{release()}.data/data", f"{release()}.dist-info"
    files = {
        f"{data}/{path.relative_to(tree)}": without_link(path) for path in sorted(tree.rglob("*")) if path.is_file()
    }
    tag = "py3-none-" + platform([contents for contents in files.values() if contents.startswith(b"\x7fELF")])
    files.update({f"{info}/licenses/{name}": (ROOT / name).read_bytes() for name in LICENCES})
    files[f"{info}/METADATA"] = metadata()
    files[f"{info}/WHEEL"] = f"Wheel-Version: 1.0\nGenerator: rankwire\nRoot-Is-Purelib: false\nTag: {tag}\n".encode()
    record = [f"{name},sha256={digest(contents)},{len(contents)}\n" for name, contents in files.items()]
    files[f"{info}/RECORD"] = "".join([*record, f"{info}/RECORD,,\n"]).encode()

    wheel = folder / f"{release()}-{tag}.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        for name, contents in files.items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = (0o100755 if contents.startswith((b"\x7fELF", b"#!")) else 0o100644) << 16
            archive.writestr(entry, contents, zipfile.ZIP_DEFLATED, compresslevel=4)
    return wheel.name


def without_link(path: Path) -> bytes:
    """A file's contents, or what does the job of a symbolic link."""
    if path.is_symlink() and path.parent.name == "bin":
        return ALIAS.format(name=path.name).encode()
    if path.is_symlink() and path.suffix == ".so":
        return f"INPUT({path.resolve().name})\n".encode()
    return path.read_bytes()


def platform(binaries: list[bytes]) -> str:
    """The tag that the binaries earn: their processor, and the newest glibc symbol that they use."""
    machine = int.from_bytes(binaries[0][18:20], "little")
    if machine not in MACHINES:
        raise SystemExit(f"Rankwire's wheel is for {' and '.join(MACHINES.values())}, not ELF machine {machine}.")
    minors = [int(minor) for binary in binaries for minor in re.findall(rb"\0GLIBC_2\.(\d+)", binary)]
    return f"manylinux_2_{max([OLDEST_GLIBC_MINOR, *minors])}_{MACHINES[machine]}"


def digest(contents: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(contents).digest()).rstrip(b"=").decode()


def from_cargo(key: str) -> str:
    [value] = re.findall(rf'^{key} = "(.*)"$', (ROOT / "Cargo.toml").read_text(encoding="utf-8"), re.MULTILINE)
    return str(value)


def release() -> str:
    return f"rankwire-{from_cargo('version')}"


def metadata() -> bytes:
    fields = [
        "Metadata-Version: 2.4",
        "Name: rankwire",
        f"Version: {from_cargo('version')}",
        "Summary: A GPU-aware MPI library that needs no flags",
        f"License-Expression: {from_cargo('license')}",
        *(f"License-File: {name}" for name in LICENCES),
        "Description-Content-Type: text/markdown",
    ]
    return "\n".join([*fields, "", ""]).encode() + (ROOT / "docs/install.md").read_bytes()

"""The PEP 517 back end. maturin makes a wheel of the package and its native module, and this adds
the install tree, a libfabric and the commands.

The tree is staged first, unless the setting `staged=true` says that make has done so.
"""

import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Mapping
from pathlib import Path

import bundled_libfabric
import maturin  # type: ignore[import-not-found, unused-ignore]
import wheel_tree
from wheel_tree import CC, run

Settings = Mapping[str, str] | None

_COMMANDS = ["symheap", "oshrun", "oshcc", "oshc++", "oshfort"]
_WHEEL = [sys.executable, "-m", "wheel"]

# With no Cargo, maturin would try to fetch a Rust that the tree's build could not use.
os.environ["MATURIN_NO_INSTALL_RUST"] = "1"
os.environ["MATURIN_NO_MISSING_BUILD_BACKEND_WARNING"] = "1"


def get_requires_for_build_wheel(config_settings: Settings = None) -> list[str]:
    return ["auditwheel>=6.8,<7", "patchelf>=0.17", "wheel>=0.45", bundled_libfabric.REQUIREMENT]


prepare_metadata_for_build_wheel = maturin.prepare_metadata_for_build_wheel


def build_sdist(sdist_directory: str, config_settings: Settings = None) -> str:
    """Packs the files that git tracks. maturin's own sdist makes the scripts not executable."""
    files = subprocess.check_output(["git", "ls-files", "-z"], text=True).split("\0")[:-1]
    with tempfile.TemporaryDirectory() as scratch:
        information = Path(scratch, prepare_metadata_for_build_wheel(scratch))
        path = Path(sdist_directory, f"{information.stem}.tar.gz")
        with tarfile.open(path, "w:gz") as sdist:
            sdist.add(information / "METADATA", f"{information.stem}/PKG-INFO")
            for file in files:
                sdist.add(file, f"{information.stem}/{file}")
    return path.name


def build_wheel(
    wheel_directory: str, config_settings: Settings = None, metadata_directory: str | None = None
) -> str:
    if (config_settings or {}).get("staged") != "true":
        run("scripts/lock.sh", "all", "scripts/stage.sh")
    staged = Path(os.environ.get("BUILD") or "build", "prefix").expanduser().resolve()
    os.environ["SYMHEAP_PREFIX"] = str(staged)
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch)
        run(*_WHEEL, "unpack", "--dest", work, work / maturin.build_wheel(scratch))
        [information] = work.glob("*/*.dist-info")
        root = information.parent
        run("strip", "--strip-debug", root / "symheap/_native.abi3.so")
        wheel_tree.copy(staged, root / "symheap/prefix")
        bundled_libfabric.add(root / "symheap/prefix", information / "licenses")
        _add_commands(information.with_suffix(".data") / "scripts")
        return Path(shutil.copy(_pack(root, work / "packed"), wheel_directory)).name


def _add_commands(folder: Path) -> None:
    folder.mkdir(parents=True)
    first, *others = (folder / name for name in _COMMANDS)
    run(CC, "-O2", "-s", "python/backend/command.c", "-o", first)
    for other in others:
        shutil.copy(first, other)


def _pack(root: Path, folder: Path) -> Path:
    """Makes a wheel, with the widest platform tag that all of its binaries allow."""
    folder.mkdir()
    run(*_WHEEL, "pack", "--dest-dir", folder, root)
    [plain] = folder.iterdir()
    audit = subprocess.check_output([sys.executable, "-m", "auditwheel", "show", "--json", plain])
    tag = json.loads(audit)["overall_tag"]
    run(*_WHEEL, "tags", "--remove", f"--platform-tag={tag}", plain)
    [tagged] = folder.iterdir()
    return tagged

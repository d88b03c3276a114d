"""Gives the wheel a libfabric, for machines that have none.

No package that pip or Cargo can fetch has the source of a recent release. MPICH's wheel has a build
of release 2.5.1, unpatched, that needs only glibc 2.27. Its providers for RDMA are separate files,
which need the site's libraries, and are left out.
"""

import hashlib
import importlib.metadata
import platform
import shutil
import sys
from pathlib import Path

from wheel_tree import run

REQUIREMENT = "mpich==5.0.2"
_SHA256 = {
    "x86_64": "774cf3f9fc0edd82cfbee15e1610c36f94f2b8d1410115d7bab7ca5cd7764003",
    "aarch64": "ffb49f72a33e0a64dff033180fd707cbe5f99178c29fcc31cf1ce1d1d1559181",
}


def add(tree: Path, licences: Path) -> None:
    files = {file.name: Path(file.locate()) for file in importlib.metadata.files("mpich") or []}
    source = files["libfabric.so.1"]
    if hashlib.sha256(source.read_bytes()).hexdigest() != _SHA256.get(platform.machine()):
        sys.exit(f"symheap: {source} has the wrong checksum; build with {REQUIREMENT} as published")
    # proxy/src/libfabric/origin.rs looks here.
    library = tree / "lib/symheap/libfabric/libfabric.so.1"
    library.parent.mkdir(parents=True)
    shutil.copy(source, library)
    # With the usual soname, an MPI or NCCL that loads later would get this in place of its own.
    run("patchelf", "--set-soname", "libsymheap_fabric.so.1", library)
    shutil.copy(files["LICENSE.ofi"], licences / "LICENSE-libfabric")

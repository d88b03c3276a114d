"""Builds a C++ source of this package against the running PyTorch, and caches the result.

A library appears in the cache by a rename, so whatever is there is whole. The lock only keeps a
job's ranks from all compiling at once. The kernel drops it when its holder dies, and a rank that
cannot get it builds without it.
"""

import contextlib
import errno
import fcntl
import functools
import hashlib
import importlib.util
import os
import shlex
import socket
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

import torch

import symheap

# The first release whose C++ interfaces the sources are written for.
OLDEST = "2.9"
# Seconds after which the lock's holder counts as stuck. A build takes well under a minute.
PATIENCE = 300.0

_HERE = Path(__file__).parent
_TORCH_LIBRARIES = Path(torch.__file__).parent / "lib"


class BuildError(RuntimeError):
    """A part of symheap cannot be built for this PyTorch."""


@functools.cache
def load(source: Path) -> ModuleType:
    """Imports the module that `source` defines with PYBIND11_MODULE(TORCH_EXTENSION_NAME, ...)."""
    spec = importlib.util.spec_from_file_location(source.stem, build(source))
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def build_all() -> list[Path]:
    """Builds every source of the package, so that jobs need no compiler."""
    return [build(source) for source in sorted(_HERE.glob("*.cpp"))]


def build(source: Path) -> Path:
    """Returns the library for `source`, which is built unless the cache has it."""
    if _release(torch.__version__) < _release(OLDEST):
        raise BuildError(
            f"symheap: PyTorch {torch.__version__} is too old for {source.name}; "
            f"install {OLDEST} or later"
        )
    library = _cache() / f"{source.stem}-torch{torch.__version__}-{_key(source)}.so"
    if library.exists():
        return library
    try:
        library.parent.mkdir(parents=True, exist_ok=True)
        with _turn(library):
            if not library.exists():
                _compile(source, library)
    except OSError as error:
        raise BuildError(
            f"symheap: cannot build {source.name} in {library.parent}: {error}; "
            "set TORCH_EXTENSIONS_DIR to a folder that you can write to"
        ) from None
    return library


def _release(version: str) -> list[int]:
    return [int(part) for part in version.split(".")[:2]]


def _cache() -> Path:
    if chosen := os.environ.get("TORCH_EXTENSIONS_DIR", "").strip():
        return Path(chosen).expanduser().absolute() / "symheap"
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "symheap/extensions"


def _key(source: Path) -> str:
    """Names all that a library depends on. It has no path, so a cache can move between machines."""
    # Two builds of one version, such as PyPI's and conda's, differ in their libraries' sizes.
    sizes = [(_TORCH_LIBRARIES / f"lib{name}.so").stat().st_size for name in ("c10", "torch_cpu")]
    python = sysconfig.get_config_var("SOABI")
    versions = (str(torch.__version__), torch.version.git_version, symheap.__version__)
    digest = hashlib.sha256(repr((versions, sizes, python)).encode())
    # A checkout's headers change while its version stays.
    include = symheap.prefix() / "include"
    patterns = ("*.h", "symheap/*.h*", "symheap/device/**/*.hpp", "symheap/stream/*.hpp")
    headers = [header for pattern in patterns for header in sorted(include.glob(pattern))]
    for file in (Path(__file__), source, *sorted(source.parent.glob("*.hpp")), *headers):
        digest.update(file.read_bytes())
    return digest.hexdigest()[:16]


def _say(text: str) -> None:
    sys.stderr.write(f"symheap: {text}\n")
    sys.stderr.flush()


@contextlib.contextmanager
def _turn(library: Path) -> Iterator[None]:
    """Waits until this process should build `library`, or another has."""
    with open(library.with_suffix(".lock"), "a+") as lock:
        start, has_said = time.monotonic(), False
        while not library.exists():
            try:
                # Unlike flock's, this lock is not inherited by a forked child.
                fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except OSError as error:
                if error.errno not in (errno.EACCES, errno.EAGAIN):
                    break  # This file system has no locks.
            if time.monotonic() - start > PATIENCE:
                _say(f"another process has held {lock.name} for {PATIENCE:.0f} s; going on without")
                break
            if not has_said:
                _say(f"{_process()} waits for another to build {library}")
                has_said = True
            time.sleep(0.2)
        yield


def _process() -> str:
    return f"process {os.getpid()} on {socket.gethostname()}"


def _compile(source: Path, library: Path) -> None:
    # This import takes long, and a cached library has no need of it.
    from torch.utils.cpp_extension import include_paths

    python = Path(sysconfig.get_path("include"))
    if not (python / "Python.h").exists():
        raise BuildError(
            f"symheap: building {source.name} needs Python.h, which is not in {python}; "
            "install Python's headers (python3-dev on Debian)"
        )
    compiler = shlex.split(os.environ.get("CXX", "")) or ["c++"]
    # No run path is needed, since each of these libraries is loaded before this one.
    arguments = [
        *("-std=c++20", "-O2", "-shared", "-fPIC", "-fvisibility=hidden", "-Wall", "-Wextra"),
        f"-DTORCH_EXTENSION_NAME={source.stem}",
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
        f"-I{symheap.prefix() / 'include'}",
        *(f"-isystem{folder}" for folder in (*include_paths(), python) if folder != "/usr/include"),
        str(source),
        *(f"-L{folder}" for folder in (symheap.prefix() / "lib", _TORCH_LIBRARIES)),
        *("-lsymheap", "-lc10", "-ltorch_cpu", "-ltorch_python"),
    ]
    _say(f"{_process()} builds {source.name} for PyTorch {torch.__version__}, once")
    with tempfile.TemporaryDirectory(dir=library.parent, prefix="building-") as folder:
        output = Path(folder) / library.name
        command = [*compiler, *arguments, "-o", str(output)]
        try:
            result = subprocess.run(
                command, check=False, capture_output=True, text=True, errors="replace"
            )
        except OSError as error:
            raise BuildError(
                f"symheap: building {source.name} needs a C++20 compiler, and {compiler[0]} cannot "
                f"be run ({error.strerror}); install g++, set CXX, or build ahead of time with "
                "`python -m symheap.torch`"
            ) from None
        if result.returncode:
            raise BuildError(
                f"symheap: {source.name} does not build for PyTorch {torch.__version__}; check "
                "that symheap's manual lists that version, and that the compiler has C++20\n"
                f"{shlex.join(command)}\n{result.stderr[:4000]}"
            )
        sys.stderr.write(result.stderr)
        with open(output, "rb") as written:
            os.fsync(written.fileno())
        output.replace(library)

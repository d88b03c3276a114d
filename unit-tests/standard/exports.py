"""exports.py PREFIX: the library exports what its headers declare, and nothing else."""

from __future__ import annotations

import re
import subprocess
import sys
from pathlib import Path


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def declared(prefix: Path, header: str) -> set[str]:
    """The functions that a header declares to a C99 program, with those of its includes."""
    text = output_of(prefix / "bin/oshcc", "-std=c99", "-E", "-P", prefix / "include" / header)
    names = re.findall(r"(\w+) ?\((?:[^()]|\([^()]*\))*\);", text)
    return {name for name in names if not name.startswith("__")}


def main() -> int:
    prefix = Path(sys.argv[1])
    symbols = output_of("nm", "-D", "--defined-only", "-P", prefix / "lib/libsymheap.so")
    # Fortran's names, which end in an underscore, have a test of their own.
    exported = set(re.findall(r"^(\w+)(?<!_) ", symbols, re.MULTILINE))
    standard = declared(prefix, "shmem.h")
    profiling = {f"p{name}" for name in standard}
    public = declared(prefix, "symheap/binding.h") | profiling
    faults = {
        "not found in shmem.h": {"shmem_init", "shmem_global_exit", "_my_pe"} - standard,
        "missing or extra in pshmem.h": declared(prefix, "pshmem.h") ^ (standard | profiling),
        "declared but not exported": public - exported,
        "exported but not declared": {
            name
            for name in exported - public
            if not name.startswith(("symheap_device_", "symheap_binding_messaging_", "__wrap_"))
        },
    }
    for fault, names in faults.items():
        if names:
            print(f"{fault}: {' '.join(sorted(names))}")
    print(f"{len(standard)} routines")
    return int(any(faults.values()))


if __name__ == "__main__":
    sys.exit(main())

"""man_pages.py PREFIX: every public name has a man page, which man finds and formats cleanly."""

from __future__ import annotations

import os
import re
import subprocess
import sys
from pathlib import Path

# A name of each kind, and text that its page must show.
SAMPLES = {
    "shmem_put_signal": "void shmem_put_signal([shmem_ctx_t ctx,] TYPE *dest",
    "shmem_long_put_signal_nbi": "shmem_[ctx_]TYPENAME_put_signal_nbi(",
    "shmem_ctx_putmem": "SIZE is 8, 16, 32, 64, 128 or mem.",
    "pshmem_barrier_all": "void shmem_barrier_all(void);",
    "shmem_int_fadd": "shmem_TYPENAME_fadd for shmem_TYPENAME_atomic_fetch_add",
    "shmalloc": "shmalloc for shmem_malloc",
    "shmemx_space_free": "void shmemx_space_free(shmemx_space_t space, void *ptr);",
    "shmemx_ctx_int_ibput": "void shmemx_[ctx_]TYPENAME_ibput(",
    "globalexit": "void globalexit(int status);",
    "shmem_integer_put": "SIZE is 8, 16, 32, 64, 128 or mem.",
    "shpalloc": "shmalloc for shmem_malloc",
    "shmem_team_config_t": "int num_contexts; } shmem_team_config_t;",
    "intro_shmem": "shmem_quiet(3) Wait until operations are complete.",
    "symheap.7": "the C routines of OpenSHMEM",
}


def public_names(prefix: Path) -> set[str]:
    """The library's functions, and the generic macros. Fortran's symbols end in an underscore."""
    command = ["nm", "-D", "--defined-only", "-j", str(prefix / "lib/libsymheap.so")]
    exported = subprocess.check_output(command, text=True).split()
    generic = re.findall(r"#define (shmem_\w+)\(", (prefix / "include/shmem.h").read_text())
    private = "^symheap_|^__wrap_|^p.*_$"
    return {name.rstrip("_") for name in exported + generic if not re.search(private, name)}


def man(prefix: Path, name: str) -> str:
    """The formatted page, if groff has no warning. Only PATH says where the pages are."""
    environment = {"PATH": f"{prefix}/bin:{os.environ['PATH']}", "MANWIDTH": "80"}
    command = ["man", "--warnings=w", name]
    done = subprocess.run(command, check=False, env=environment, capture_output=True, text=True)
    if done.returncode or done.stderr:
        sys.exit(f"man {name} says: {done.stderr}")
    return done.stdout


def lint(pages: list[Path]) -> list[str]:
    """The pages have no date, so that a build is reproducible."""
    command = ["mandoc", "-Tlint", "-Wwarning", *map(str, pages)]
    done = subprocess.run(command, check=False, capture_output=True, text=True)
    return [line for line in (done.stdout + done.stderr).splitlines() if "missing date" not in line]


def main() -> int:
    prefix = Path(sys.argv[1])
    files = [file for file in prefix.glob("share/man/man[37]/*") if file.is_file()]
    pages = [file for file in files if not file.is_symlink()]
    names = public_names(prefix)
    faults = {
        "not found in the library": {"shmem_ctx_putmem", "shmem_put", "shmemx_stats"} - names,
        "with no page": names - {file.stem for file in files},
        "whose page lacks its sample": {
            name
            for name, text in SAMPLES.items()
            if text not in " ".join(man(prefix, name).split())
        },
        "from mandoc": set(lint(pages)),
    }
    for fault, found in faults.items():
        if found:
            print(f"{fault}:", *sorted(found), sep="\n  ")
    print(f"{len(names)} names on {len(pages)} pages")
    return int(any(faults.values()))


if __name__ == "__main__":
    sys.exit(main())

"""Copies the install tree into a wheel, which must be small and can hold no symbolic link.

A link to a library never becomes a copy, since a process that loaded both would be two PEs.
"""

import os
import shutil
import subprocess
from pathlib import Path

CC = os.environ.get("CC") or "cc"

# Nothing would look for the manual pages and completions inside a package. A static copy of the
# library would not be the one that Python loads.
_LEFT_OUT = ["share/man", "share/bash-completion", "share/fish", "share/zsh", "lib/libsymheap.a"]


def run(*command: str | Path) -> None:
    subprocess.run(command, check=True)


def copy(staged: Path, tree: Path) -> None:
    def left_out(folder: str, names: list[str]) -> list[str]:
        return [name for name in names if str(Path(folder, name).relative_to(staged)) in _LEFT_OUT]

    shutil.copytree(staged, tree, symlinks=True, ignore=left_out)
    # The loader asks for the soname, so that is the real file.
    library = tree / "lib" / (tree / "lib/libsymheap.so").readlink()
    library.resolve().replace(library)
    # Stacks of a hang need the library's function names.
    run("strip", "--strip-debug", library)
    programs = [*tree.glob("bin/*"), *tree.glob("libexec/symheap/*")]
    run("strip", *(program for program in programs if not program.is_symlink()))
    links = {path: path.resolve() for path in tree.rglob("*") if path.is_symlink()}
    for link, target in links.items():
        link.unlink()
        if target.name == "libsymheap.a":
            # This keeps `-lnvshmem` working.
            link, target = link.with_suffix(".so"), library
        if not link.is_symlink():
            _stand_in(link, target)


def _stand_in(link: Path, target: Path) -> None:
    """Writes a file at `link` that serves its readers as a link to `target` would."""
    relative = os.path.relpath(target, link.parent)
    if target.is_dir():
        for header in link.parent.rglob("*.*"):
            header.write_text(header.read_text().replace(f"{link.name}/", f"{relative}/"))
    elif link.suffix == ".so":
        link.write_text(f"INPUT({relative})\n")
    elif ".so" in link.suffixes:
        # The loader reads no linker script, but binds a filter's users to the library behind it.
        empty = ["-nostdlib", "-x", "c", os.devnull]
        run(CC, "-shared", *empty, f"-Wl,--filter=$ORIGIN/{relative}", "-o", link)
    elif link.name.endswith("Config.cmake"):
        link.write_text(f'include("${{CMAKE_CURRENT_LIST_DIR}}/{relative}")\n')
    elif link.parent.name == "bin":
        link.write_text(f'#!/bin/sh\nexec "$(dirname "$(realpath "$0")")/{relative}" "$@"\n')
        link.chmod(0o755)
    else:
        shutil.copy(target, link)

"""Checks what compiling with nvshmem.h gives."""

from __future__ import annotations

import re
from pathlib import Path

from commands import CUDA, HERE, PREFIX, main, require, run

MOST_REGISTERS = 32
MOST_LINES = 8000
SIMULATED = f'#include "{HERE / "simulated.hpp"}"\n'


def nvcc(*arguments: str | Path) -> None:
    run(
        PREFIX / "bin/oshc++", "-arch=sm_90", "-rdc=true", *arguments, SYMHEAP_CXX=CUDA / "bin/nvcc"
    )


def cxx(*arguments: str | Path, fails: bool = False) -> str:
    headers = [f"-isystem{CUDA}/include", f"-isystem{CUDA}/include/cccl"]
    return run(PREFIX / "bin/oshc++", *headers, *arguments, fails=fails)


def linked(source: Path, work: Path) -> dict[str, tuple[int, int]]:
    """Each kernel's registers and stack. Only the linker counts the functions that it calls."""
    nvcc("-cubin", source, "-o", work / "own.cubin")
    report = run(CUDA / "bin/nvlink", "-v", "-arch=sm_90", work / "own.cubin", "-o", work / "all")
    pattern = r"for '(\w+)':\s.*used (\d+) registers.* (\d+) stack"
    return {name: (int(count), int(stack)) for name, count, stack in re.findall(pattern, report)}


def registers(work: Path) -> None:
    used = linked(HERE / "names.cu", work)
    require(used["theirs"] == used["ours"], f"the names differ in registers and stack: {used}")
    require(used["theirs"][0] <= MOST_REGISTERS and used["theirs"][1] == 0, f"too much: {used}")
    # nvshmemx_cumodule_init asks the driver for this name.
    require(b"\0symheap_state\0" in (work / "all").read_bytes(), "the state's pointer is renamed")


def size(work: Path) -> None:
    """A halo exchange has a put for each direction. They share their code."""
    puts = [f"nvshmem_char_put_nbi(to[{way}], to[8], bytes, {way});" for way in range(8)]
    source = work / "halo.cu"
    source.write_text(
        f"#include <nvshmem.h>\n__global__ void halo(char **to, size_t bytes) {{ {''.join(puts)} }}"
    )
    nvcc("-ptx", source, "-o", work / "halo.ptx")
    lines = (work / "halo.ptx").read_text().count("\n")
    require(lines < MOST_LINES, f"the kernel has {lines} lines of PTX")


def bounds(work: Path) -> None:
    """A block of 1,024 threads has 64 registers for each, in the functions that it calls too."""
    kernel = "__global__ void {}(float *a, size_t n) {{ {}; }}\n"
    (work / "full.cu").write_text(
        "#include <nvshmem.h>\n"
        + kernel.format("plain", "nvshmem_float_get(a, a, n, 1), *a = nvshmem_float_g(a, 1)")
        + kernel.format("sums", "nvshmemx_float_sum_reduce_block(NVSHMEM_TEAM_WORLD, a, a, n)")
        + kernel.format("__launch_bounds__(1024, 2) tight", "nvshmemx_barrier_all_block()")
    )
    used = linked(work / "full.cu", work)
    require(len(used) == 4, f"three kernels, and one that bounds the get: {used}")
    require(all(count <= 64 for count, _ in used.values()), f"too many registers: {used}")


def cxx20(work: Path) -> None:
    # A function with a member's name makes nvcc read `.member <` as a template.
    source = work / "clashing.cu"
    source.write_text(f'int number(), width();\n#include "{HERE / "names.cu"}"\n')
    nvcc("-std=c++20", "-c", source, "-o", work / "clashing.o")


def refusals(work: Path) -> None:
    call = "nvshmemx_double2_maxloc_reduce_block(NVSHMEM_TEAM_WORLD, pairs, pairs, 1)"
    (work / "refused.cpp").write_text(f"{SIMULATED}void kernel(double2 *pairs) {{ {call}; }}\n")
    errors = cxx("-fsyntax-only", work / "refused.cpp", fails=True)
    require(re.search("error: .*there is no maxloc", errors), "no error gives the reason")


def warnings(work: Path) -> None:
    (work / "strict.cpp").write_text(
        SIMULATED + "#include <device_host_transport/nvshmem_common_ibgda.h>\n"
        "nvshmemx_init_attr_t attributes = NVSHMEMX_INIT_ATTR_INITIALIZER;\n"
        "nvshmem_team_config_t config = NVSHMEM_TEAM_CONFIG_INITIALIZER;\n"
    )
    strict = "all extra pedantic conversion sign-conversion shadow undef old-style-cast error"
    cxx("-fsyntax-only", *(f"-W{each}" for each in strict.split()), work / "strict.cpp")


def listing(work: Path) -> None:
    """The manual's table and the headers have the same routines."""
    (work / "all.cpp").write_text(SIMULATED)
    cxx("-E", work / "all.cpp", "-o", work / "all.ii")
    declared = set(re.findall(r"\bnvshmemx?_(\w+)\(", (work / "all.ii").read_text()))
    manual = (PREFIX / "share/doc/symheap/docs/migration.md").read_text()
    rows = manual.split("| Routines | Offered as |")[1].split("\n\n")[0]
    patterns = set()
    for name in re.findall(r"`nvshmemx?_(\w+)`", rows):
        name = name.replace("TYPE", "[a-z0-9]+").replace("SIZE", "([0-9]+|mem)")
        patterns.add(name + "(_warp|_warpgroup|_block|_on_stream)?")
    for pattern in patterns:
        require(any(map(re.compile(pattern).fullmatch, declared)), f"{pattern} is not declared")
    listed = re.compile("|".join(patterns))
    unlisted = [name for name in declared if not listed.fullmatch(name)]
    require(not unlisted, f"the manual lacks {unlisted}")


if __name__ == "__main__":
    main(registers, size, bounds, cxx20, refusals, warnings, listing)

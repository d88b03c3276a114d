"""builds.py CHECK PREFIX CUDA: checks what building with nvshmem.h gives."""

from __future__ import annotations

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
PREFIX, CUDA = (Path(argument) for argument in sys.argv[2:])
MOST_REGISTERS = 32


def require(condition: object, fault: str) -> None:
    if not condition:
        sys.exit(f"FAILED: {fault}")


def run(*command: str | Path, fails: bool = False) -> str:
    result = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False
    )
    print(result.stdout)
    require((result.returncode != 0) == fails, f"status {result.returncode} from {command}")
    return result.stdout


def nvcc(*arguments: str | Path) -> None:
    os.environ["SYMHEAP_CXX"] = str(CUDA / "bin/nvcc")
    run(PREFIX / "bin/oshc++", "-arch=sm_90", "-rdc=true", *arguments)


def registers(work: Path) -> None:
    nvcc("-cubin", HERE / "names.cu", "-o", work / "names.cubin")
    # Only the linker counts the functions that a relocatable kernel calls.
    report = run(CUDA / "bin/nvlink", "-v", "-arch=sm_90", work / "names.cubin", "-o", work / "all")
    pattern = r"for '(\w+)':\s.*used (\d+) registers.* (\d+) stack"
    used = {name: (int(count), int(stack)) for name, count, stack in re.findall(pattern, report)}
    require(used["theirs"] == used["ours"], f"the names differ in registers and stack: {used}")
    require(used["theirs"][0] <= MOST_REGISTERS and used["theirs"][1] == 0, f"too much: {used}")
    # nvshmemx_cumodule_init asks the driver for this name.
    require(b"\0symheap_state\0" in (work / "all").read_bytes(), "the state's pointer is renamed")


def cxx20(work: Path) -> None:
    # A function with a member's name makes nvcc read `.member <` as a template.
    source = work / "clashing.cu"
    source.write_text(f'int number(), width();\n#include "{HERE.resolve() / "names.cu"}"\n')
    nvcc("-std=c++20", "-c", source, "-o", work / "clashing.o")


def refusals(work: Path) -> None:
    (work / "refused.cpp").write_text(
        "#include <symheap/device.hpp>\n"
        "namespace symheap::nvshmem { host_block::group warp(), block(); }\n"
        "#define SYMHEAP_NVSHMEM_SIMULATED_\n"
        "#include <nvshmem.h>\n"
        "#include <device_host/nvshmem_tensor.h>\n"
        "void kernel(double2 *pairs, int *word) {\n"
        "    nvshmemx_double2_maxloc_reduce_block(NVSHMEM_TEAM_WORLD, pairs, pairs, 1);\n"
        "    nvshmemx_qp_int_p(word, 1, 0, NVSHMEMX_QP_DEFAULT);\n"
        "}\n"
    )
    options = ["-fsyntax-only", "-isystem", str(CUDA / "include")]
    errors = run(PREFIX / "bin/oshc++", *options, work / "refused.cpp", fails=True)
    for reason in ("tile routines are not offered", "there is no maxloc", "queue pairs cannot be"):
        require(re.search(f"error: .*{reason}", errors), f"no error says '{reason}'")


def package(work: Path) -> None:
    # NVIDIA's Python wheels lack the name libcudart.so, which CMake looks for.
    runtime = next((CUDA / "lib").glob("libcudart.so*"))
    configure = ["cmake", "-S", str(HERE / "package"), "-B", str(work)]
    configure += [f"-DCUDAToolkit_ROOT={CUDA}", f"-DCUDA_CUDART={runtime}"]
    unasked = run(*configure, f"-DCMAKE_PREFIX_PATH={PREFIX}", fails=True)
    require("NVSHMEMConfig.cmake" in unasked, "the prefix alone should not answer for NVSHMEM")
    run(*configure, f"-DCMAKE_PREFIX_PATH={PREFIX}/lib/symheap/compat")
    run("cmake", "--build", work)
    require(run(work / "hello") == "PE 0 of 1\n", "the program's output")


if __name__ == "__main__":
    checks = {check.__name__: check for check in (registers, cxx20, refusals, package)}
    with tempfile.TemporaryDirectory() as folder:
        checks[sys.argv[1]](Path(folder))

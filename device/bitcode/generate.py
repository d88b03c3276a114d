#!/usr/bin/env python3
"""Compiles calls.cpp and nvshmem.cpp to symheap_device.bc, which `make` installs as it is.

Any later LLVM reads an old one's bitcode, so this takes the oldest with opaque pointers.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from pathlib import Path

FOLDER = Path(__file__).resolve().parent
ROOT = FOLDER.parents[1]
BITCODE = FOLDER / "symheap_device.bc"
LLVM = 15
CUDA_HEADERS = ("cooperative_groups.h", "cuda_bf16.h", "cuda_fp16.h", "cuda_runtime.h")
# These make the file small. Whoever links it optimizes it, once the arguments are known.
PASSES = "--passes=internalize,function(instsimplify,sroa,early-cse,simplifycfg),globaldce,strip"


def llvm(tool: str, *arguments: str, given: bytes = b"") -> bytes:
    return subprocess.check_output([f"{tool}-{LLVM}", *arguments], input=given)


def portable(text: str) -> str:
    """Leaves out all that names a GPU, a compiler or a path, and exports the state."""
    text = re.sub(r"(?m)^(source_filename|!llvm\S+|!nvvm\S+) = .*|, !srcloc !\d+", "", text)
    text = re.sub(r' "(target-cpu|target-features|frame-pointer)"="[^"]*"', "", text)
    # Without `externally_initialized`, an optimizer could take the state to stay zero.
    exported = "@symheap_state = addrspace(4) externally_initialized global"
    text = re.sub(r"(?m)^@_ZL13symheap_state = .*? global", exported, text)
    return text.replace("@_ZL13symheap_state", "@symheap_state")


def without_byval(text: str) -> str:
    """Has a function copy its own struct arguments.

    With the short local pointers that Triton asks for, the LLVM of its releases up to 3.6 aborts
    on a `byval` one.
    """
    argument = r"byval\((%(?:\"[^\"]*\"|[\w.]+))\) align (\d+)"

    def copying(head: re.Match[str]) -> str:
        copies = ""
        for kind, align, name in re.findall(argument + r" (%[\w.]+)", head[0]):
            copies += f"  {name} = alloca {kind}, align {align}\n"
            size = f"i64 ptrtoint (ptr getelementptr ({kind}, ptr null, i32 1) to i64)"
            ends = f"ptr align {align} {name}, ptr align {align} {name}.given"
            copies += f"  call void @llvm.memcpy.p0.p0.i64({ends}, {size}, i1 false)\n"
        return re.sub(argument + r" (%[\w.]+)", r"\3.given", head[0]) + copies

    return re.sub(argument, "", re.sub(r"(?m)^define .*\nentry:\n", copying, text))


def inlined(text: str) -> str:
    """Triton inlines all that it may, but only after it has optimized. This has it done before."""
    own = r'(?m)^(attributes #\d+ = \{)(?!.*(?:no|always)inline)(?=.*"min-legal-vector-width")'
    return re.sub(own, r"\1 alwaysinline", text)


def generate(prefix: Path, work: Path) -> bytes:
    for header in CUDA_HEADERS:
        (work / header).touch()
    options = ["-std=c++17", "-O2", "-Wall", "-Wextra", "-Werror", "-fno-strict-aliasing"]
    options += ["-xcuda", "--cuda-device-only", "--cuda-gpu-arch=sm_70", "--cuda-feature=+ptx63"]
    options += ["-nocudainc", "-nocudalib", f"--cuda-path={work}", f"-include{FOLDER}/cuda.hpp"]
    options += [f"-I{work}", f"-I{ROOT}/device/include", f"-I{prefix}/include", f"-I{FOLDER}"]
    options += ["-Xclang", "-disable-llvm-passes", "-fno-discard-value-names"]
    options += ["-S", "-emit-llvm", "-o-", "-"]
    source = b'#include "calls.cpp"\n#include "nvshmem.cpp"\n'
    text = inlined(without_byval(portable(llvm("clang++", *options, given=source).decode())))
    public = "--internalize-public-api-list=symheap_*,nvshmem*"
    return llvm("opt", PASSES, public, "--preserve-bc-uselistorder=0", given=text.encode())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if stale")
    parser.add_argument("--prefix", type=Path, default=ROOT / "build/prefix", help="has shmem.h")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        bitcode = generate(args.prefix, Path(work))
    # The bytes also name the release of LLVM that wrote them.
    kept = BITCODE.read_bytes() if BITCODE.exists() else None
    if kept and llvm("llvm-dis", given=kept) == llvm("llvm-dis", given=bitcode):
        return 0
    if args.check:
        print(f"{BITCODE.name} is stale; run make, then device/bitcode/generate.py")
        return 1
    BITCODE.write_bytes(bitcode)
    return 0


if __name__ == "__main__":
    sys.exit(main())

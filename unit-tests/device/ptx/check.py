"""check.py registers|orderings OSHCXX: checks what nvcc makes of the device headers for sm_90."""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

from paths import GLOBAL_LOAD, SYSTEM_FENCE, fewest

HERE = Path(__file__).parent
MOST_REGISTERS = 32

# A kernel of probes.cu, and instructions that it must have, in this order.
ORDERINGS = [
    ("publish", ["st.release.sys.v2.b64", "st.relaxed.sys.v2.b64", "st.relaxed.sys.b8"]),
    ("position", ["ld.acquire.gpu.b64", "ld.acquire.sys.b64", "st.release.gpu.b64"]),
    ("ticket", ["match.any.sync.b64", "atom.relaxed.gpu.add.u64", "shfl.sync.idx.b32"]),
    ("inbox", ["atom.acquire.gpu.exch.b32", "ld.acquire.sys.b32", "ld.acquire.gpu.b32"]),
    ("inbox", ["atom.acq_rel.sys.cas.b32"]),
    ("inbox", ["st.relaxed.sys.b32", "st.release.sys.b32"]),
    ("watch", ["ld.acquire.sys.b32"]),
    ("signal_add", ["atom.release.sys.add.u64"]),
    ("fetch_add_long", ["atom.acquire.sys.add.u64"]),
    # The look at the room is under way with the ticket.
    ("p_long", ["atom.relaxed.gpu.add.u64 ld.acquire.gpu.b64 shfl.sync.idx.b32"]),
    ("fence", ["ld.acquire.sys.b64", "membar.sys"]),
    ("quiet", ["ld.acquire.sys.b64", "membar.sys"]),
    # Two loads of 16 bytes are in flight before the first store.
    ("block_put", ["barrier.sync", "ld.16 ld.16 st.16 st.16"]),
    ("warp_get", ["bar.warp.sync", "ld.16 ld.16 st.16 st.16"]),
]

DIRECT_STORE, DIRECT_LOAD = [r"st\.relaxed\.sys\.b64"], [r"ld\.relaxed\.sys\.b64"]
BY_RING = [r"match\.any", r"st\.\w+\.sys\.v2", r"st\.relaxed\.sys\.b8"]
BUS_READ, BUS_WRITE = r"ld\.\w+\.sys", r"st\.\w+\.sys"

# A kernel, instructions that mark one path through it, what is counted, and the fewest there are.
COUNTS = [
    ("p_long", DIRECT_STORE, GLOBAL_LOAD, 2),
    # The third is the word itself.
    ("g_long", DIRECT_LOAD, GLOBAL_LOAD, 3),
    ("p_long", BY_RING, SYSTEM_FENCE, 0),
    ("p_long", BY_RING, BUS_READ, 0),
    ("p_long", BY_RING, BUS_WRITE, 3),
    ("put_32", BY_RING, SYSTEM_FENCE, 0),
    ("put_32", BY_RING, BUS_WRITE, 5),
    ("add_long", BY_RING, SYSTEM_FENCE, 0),
    ("fetch_add_long", [r"atom\.acquire\.sys"], SYSTEM_FENCE, 0),
    ("fetch_from_cell", BY_RING, SYSTEM_FENCE, 0),
    ("nvshmem_signal", DIRECT_STORE, SYSTEM_FENCE, 0),
    ("nvshmem_signal", BY_RING, SYSTEM_FENCE, 0),
    # No signal of ours goes without its release, by either route.
    ("signal_set", [], SYSTEM_FENCE, 1),
    ("signal_add", [], SYSTEM_FENCE, 1),
    # With no ring in use, only the word that says so is read.
    ("quiet", [], GLOBAL_LOAD, 1),
    ("fence", [], GLOBAL_LOAD, 1),
    ("quiet", [], SYSTEM_FENCE, 1),
    ("fence", [], SYSTEM_FENCE, 1),
]


def compile_with(*arguments: str) -> str:
    command = [sys.argv[2], "-O2", "-std=c++17", "-arch=sm_90", *arguments]
    result = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False
    )
    if result.returncode != 0:
        sys.exit(result.stdout)
    return result.stdout


def check_registers(folder: Path) -> list[str]:
    source, built = str(HERE / "shift.cu"), str(folder / "shift.o")
    whole = compile_with("-Xptxas", "-v", "-c", source, "-o", built)
    parts = compile_with("-Xptxas", "-v", "-rdc=true", "-c", source, "-o", built)
    # Only the linker counts the functions that a relocatable kernel calls.
    linked = compile_with("-Xnvlink", "-v", "-dlink", built, "-o", str(folder / "linked.o"))
    faults = []
    for name, report in (("whole", whole), ("relocatable", parts), ("linked", linked)):
        print(report)
        registers = [int(count) for count in re.findall(r"[Uu]sed (\d+) registers", report)]
        stacks = [int(size) for size in re.findall(r"(\d+) (?:bytes )?stack", report)]
        if not registers or not stacks or max(registers) > MOST_REGISTERS or any(stacks):
            faults.append(f"{name}: registers {registers}, stack {stacks}")
    return faults


def accesses(body: str) -> str:
    """The instructions that touch memory or other threads, with 16-byte ones as `ld.16`, `st.16`."""
    found = re.findall(r"\b(?:ld|st|atom|membar|bar|barrier|match|shfl)\.[\w.]+", body)
    wide = r"(ld|st)(?![\w.]*sys)[\w.]*\.(?:v4\.[bu]32|v2\.[bu]64)"
    return " ".join(re.sub(wide, r"\1.16", name) for name in found if ".param" not in name)


def check_orderings(folder: Path) -> list[str]:
    compile_with("-ptx", str(HERE / "probes.cu"), "-o", str(folder / "probes.ptx"))
    ptx = (folder / "probes.ptx").read_text()
    # An atomic on a generic address has a second path, and is always waited for.
    if generic := re.search(r"\batom\.(?!\S*global)\S*", ptx):
        return [f"{generic[0]} names no state space"]
    ptx = ptx.replace(".global.", ".")
    kernels = re.findall(r"(?ms)\.entry (\w+)\((.*?)^}$(?=\s*(?:\Z|//|\.))", ptx)
    listings = {name: accesses(body) for name, body in kernels}
    faults = [
        f"{name} lacks {wanted}: {listings[name]}"
        for name, wanted in ORDERINGS
        if not re.search(".*".join(map(re.escape, wanted)), listings[name])
    ]
    for name, through, counted, expected in COUNTS:
        count = fewest(dict(kernels)[name], counted, through)
        print(f"{name}, through {through}: {count} of {counted}")
        if count != expected:
            faults.append(f"{name} has {count} of {counted} through {through}, not {expected}")
    return faults


def main() -> int:
    check = {"registers": check_registers, "orderings": check_orderings}[sys.argv[1]]
    with tempfile.TemporaryDirectory() as folder:
        faults = check(Path(folder))
    for fault in faults:
        print("FAILED:", fault)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())

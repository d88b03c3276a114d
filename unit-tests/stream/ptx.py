"""ptx.py PTX PTXAS: checks the loops, the size and the resources of the streams' CUDA kernels."""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

# And, or and xor; and a sum, a product and a maximum of four integer and four real types.
LOOPS = 3 + 3 * 8
# The driver compiles the text at attach.
MOST_LINES = 21_500
# Two blocks of 256 threads fit a multiprocessor, so a large GPU holds a collective's whole grid.
MOST_REGISTERS = 128
# For a larger stack a launch makes the driver grow local memory, which waits for running kernels.
MOST_STACK = 1024

VECTOR_LOOPS = "sweep_byILb1E"
ELEMENT_LOOPS = "sweep_byILb0E"


def functions(ptx: str) -> dict[str, str]:
    """Each function's body, by its mangled name."""
    header = r"^(?:\.visible )?\.(?:func|entry) +(?:\([^)]*\) *)?(\w+)\([^;{]*"
    return dict(re.findall(rf"(?ms){header}(.*?^}}\n)(?=\.|\Z)", ptx))


def loops(body: str) -> list[str]:
    """For each loop, its loads, stores, calls and branches. An access of 16 bytes ends in `.16`."""
    found = []
    for _, loop in re.findall(r"(?ms)^(\$\w+):\n\s*\.pragma \"nounroll\";(.*?bra\s+\1;)", body):
        names = re.findall(r"\b(?:ld|st|call|bra|brx)\b[\w.]*", loop)
        wide = r"(ld|st)[\w.]*\.(?:v4\.[buf]32|v2\.[buf]64)"
        found.append(" ".join(re.sub(wide, r"\1.16", name) for name in names))
    return found


def reaches(bodies: dict[str, str], start: str, wanted: str) -> bool:
    called = set(re.findall(r"\b_Z\w+", bodies[start])) & bodies.keys() - {start}
    return any(wanted in name or reaches(bodies, name, wanted) for name in called)


def check_loops(ptx: str) -> list[str]:
    bodies = functions(ptx)
    faults = []
    # No loop calls or branches, so none chooses a type or an operation.
    shapes = {VECTOR_LOOPS: r"ld\.16 ld\.16 st\.16 bra", ELEMENT_LOOPS: r"ld\S+ ld\S+ st\S+ bra"}
    for function, shape in shapes.items():
        found = [loop for name in bodies if function in name for loop in loops(bodies[name])]
        if len(found) != LOOPS or not all(re.fullmatch(shape, loop) for loop in found):
            faults.append(f"{function} needs {LOOPS} loops of '{shape}', and has {found}")
    for kernel, reduces in (("reduce", True), ("fold", True), ("movement", False), ("sync", False)):
        if reaches(bodies, f"symheap_{kernel}", VECTOR_LOOPS) != reduces:
            faults.append(f"symheap_{kernel} should {'' if reduces else 'not '}hold the loops")
    if (lines := ptx.count("\n")) > MOST_LINES:
        faults.append(f"the PTX has {lines} lines, and {MOST_LINES} are allowed")
    return faults


def check_resources(ptx: Path, ptxas: str) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        command = [ptxas, "-v", "-arch=sm_90", str(ptx), "-o", f"{folder}/cubin"]
        report = subprocess.check_output(command, stderr=subprocess.STDOUT, text=True)
    registers = max(map(int, re.findall(r"Used (\d+) registers", report)))
    stack = max(map(int, re.findall(r"(\d+) bytes cumulative stack", report)))
    print(f"at most {registers} registers and {stack} bytes of stack")
    fits = registers <= MOST_REGISTERS and stack <= MOST_STACK
    return [] if fits else [f"{MOST_REGISTERS} registers and {MOST_STACK} bytes are allowed"]


def main() -> int:
    ptx = Path(sys.argv[1])
    faults = check_loops(ptx.read_text()) + check_resources(ptx, sys.argv[2])
    for fault in faults:
        print("FAILED:", fault)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())

"""What an idle symheap job costs, read from /proc. docs/performance.md explains the method."""

from __future__ import annotations

import mmap
import re
import signal
import struct
import time
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from implementations import Failure, Implementation, require_routes, started
from tables import print_table

PES = 4
SETTLE_SECONDS = 1.0
WATCH_SECONDS = 3.0


@dataclass(frozen=True)
class Block:
    """An allocation, and the address of the code that asked for it."""

    start: int
    size: int
    caller: int


@dataclass(frozen=True)
class Region:
    addresses: range
    file: str
    resident: int

    def is_foreign_library(self) -> bool:
        return bool(re.search(r"\.so(\.\d+)*$", self.file)) and "libsymheap" not in self.file


@dataclass(frozen=True)
class Memory:
    """One PE's resident bytes."""

    total: int
    program_data: int
    other_libraries: int
    libfabric_blocks: int

    @property
    def own(self) -> int:
        return self.total - self.program_data - self.other_libraries - self.libfabric_blocks


def regions(pid: int) -> list[Region]:
    pattern = r"^([0-9a-f]+)-([0-9a-f]+)(?: \S+){4} *([^\n]*)\n.*?^Rss: +(\d+) kB"
    found = re.findall(pattern, Path(f"/proc/{pid}/smaps").read_text(), re.MULTILINE | re.DOTALL)
    return [
        Region(range(int(start, 16), int(end, 16)), Path(file).name, int(kib) * 1024)
        for start, end, file, kib in found
    ]


def resident_bytes(pid: int, block: Block) -> int:
    """Counts the pages that lie wholly inside the block and are the process's own."""
    first = -(-block.start // mmap.PAGESIZE)
    count = max(0, (block.start + block.size) // mmap.PAGESIZE - first)
    with open(f"/proc/{pid}/pagemap", "rb") as pagemap:
        pagemap.seek(first * 8)
        entries = struct.unpack(f"{count}Q", pagemap.read(count * 8))
    # Present and exclusively mapped: the shared page of zeroes is not resident memory.
    own = 1 << 63 | 1 << 56
    return mmap.PAGESIZE * sum(entry & own == own for entry in entries)


def memory(pid: int, program_data: int, blocks: list[Block]) -> Memory:
    mapped = regions(pid)
    libfabric = [region.addresses for region in mapped if region.file.startswith("libfabric.")]
    if not libfabric:
        raise Failure(f"process {pid} has not loaded libfabric")
    theirs = [block for block in blocks if any(block.caller in code for code in libfabric)]
    return Memory(
        total=sum(region.resident for region in mapped),
        program_data=program_data,
        other_libraries=sum(region.resident for region in mapped if region.is_foreign_library()),
        libfabric_blocks=sum(resident_bytes(pid, block) for block in theirs),
    )


def proxy_seconds(pid: int) -> float:
    """The CPU time of a PE's proxy thread."""
    for task in Path(f"/proc/{pid}/task").iterdir():
        if (task / "comm").read_text() == "symheap-proxy\n":
            return int((task / "schedstat").read_text().split()[0]) * 1e-9
    raise Failure(f"process {pid} has no thread called symheap-proxy")


def busiest_proxy(pids: list[int]) -> float:
    """The largest share of a core that a proxy takes."""
    time.sleep(SETTLE_SECONDS)
    start, before = time.monotonic(), {pid: proxy_seconds(pid) for pid in pids}
    time.sleep(WATCH_SECONDS)
    return max(proxy_seconds(pid) - before[pid] for pid in pids) / (time.monotonic() - start)


def measure(ours: Implementation, idle_job: Path, rings: bool) -> tuple[float, Memory]:
    """Returns the CPU share and the memory of the worst PE, for PES PEs as two nodes."""
    command = ours.command(PES, idle_job, *(["rings"] if rings else []))
    settings = {**ours.routes["tcp"], "SYMHEAP_PES_PER_NODE": str(PES // 2)}
    blocks: dict[int, list[Block]] = defaultdict(list)
    data: dict[int, int] = {}
    with started(command, settings) as job:
        for line in job.lines():
            kind, *fields = line.split() or [""]
            if kind == "block":
                pid, *block = (int(field, 0) for field in fields)
                blocks[pid].append(Block(*block))
            elif kind == "idle":
                data[int(fields[0])] = int(fields[1])
            if len(data) == PES:
                break
        else:
            raise Failure(f"the job ended before it was idle:\n{job.output}")
        share = busiest_proxy(list(data))
        memories = [memory(pid, size, blocks[pid]) for pid, size in data.items()]
        job.process.send_signal(signal.SIGUSR1)
    require_routes(job.output, "fabric", *(["ring"] if rings else []))
    return share, max(memories, key=lambda memory: memory.own)


def print_figures(ours: Implementation, idle_job: Path) -> None:
    def row(rings: bool) -> list[str]:
        share, memory = measure(ours, idle_job, rings)
        sizes = [memory.own, memory.libfabric_blocks, memory.other_libraries]
        sizes += [memory.program_data, memory.total]
        mebibytes = (f"{size / 2**20:.1f}" for size in sizes)
        return ["attached" if rings else "none", f"{share:.2%}", *mebibytes]

    print_table(
        f"An idle job of {PES} PEs as 2 nodes: the worst PE, memory in MiB",
        ["Rings", "Proxy CPU", "symheap", "libfabric's heap", "Other libraries", "Data", "All"],
        map(row, (False, True)),
    )

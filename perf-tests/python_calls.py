"""What a call on 8 bytes costs in Python, beyond the same call in C.

    oshrun -np 2 python python_calls.py

The two take turns in one process, on the same memory. A column is skipped if its library is missing.
"""

import argparse
import ctypes
import importlib
import importlib.util
import statistics
import subprocess
import tempfile
import time
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import symheap

CALLS = {
    "put": "put(word, local, pe)",
    "get": "get(local, word, pe)",
    "put_signal": "put_signal(word, local, signal, 1, ADD, pe)",
    "atomic_fetch_add": "atomic_fetch_add(word, 1, pe)",
    "signal_wait": "signal_wait(signal, 0, GE)",
    "quiet": "quiet()",
    "barrier_all": "barrier_all()",
    "reduce": "reduce(WORLD, word, local, 'sum')",
}
COLLECTIVE = {"barrier_all", "reduce"}


def load_loops() -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(__file__).with_suffix(".c"), Path(folder, "loops.so")
        compiler = symheap.prefix() / "bin/oshcc"
        subprocess.run([compiler, "-O2", "-shared", "-fPIC", source, "-o", library], check=True)
        return ctypes.CDLL(str(library))


def viewers() -> dict[str, Callable[[symheap.Array], Any]]:
    found: dict[str, Callable[[symheap.Array], Any]] = {"Array": lambda array: array}
    for title, name, view in ("NumPy", "numpy", "asarray"), ("PyTorch", "torch", "from_dlpack"):
        if importlib.util.find_spec(name):
            found[title] = getattr(importlib.import_module(name), view)
    return found


def microseconds(loop: Callable[[int], object], count: int, takes_part: bool) -> float:
    symheap.barrier_all()
    start = time.perf_counter()
    if takes_part:
        loop(count)
    return (time.perf_counter() - start) / count * 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--count", type=int, default=20_000, help="calls in each round")
    options = parser.parse_args()

    symheap.init()
    me, loops, libraries = symheap.my_pe(), load_loops(), viewers()
    pe, words = symheap.n_pes() - 1, symheap.zeros(32, "int64")
    arrays = {"word": words[:1], "signal": words[1:2], "local": words[16:17]}
    word, local = (ctypes.c_void_p(arrays[name].data_ptr()) for name in ("word", "local"))
    names = vars(symheap) | {
        "pe": pe,
        "ADD": symheap.SignalOp.SIGNAL_ADD,
        "GE": symheap.ComparisonType.CMP_GE,
        "WORLD": symheap.Teams.TEAM_WORLD,
    }

    def in_c(name: str, count: int) -> None:
        loops[name](ctypes.c_long(count), word, local, pe)

    table = [["Call", "C, us", *(f"{title}, us more" for title in libraries)]]
    table.append(["---"] * len(table[0]))
    for name, statement in CALLS.items():
        turns: list[Callable[[int], object]] = [partial(in_c, name)]
        for view in libraries.values():
            views = {key: view(array) for key, array in arrays.items()}
            turns.append(timeit.Timer(statement, globals=names | views).timeit)
        takes_part = me == 0 or name in COLLECTIVE
        rounds = [
            [microseconds(turn, options.count, takes_part) for turn in turns]
            for _ in range(options.rounds)
        ]
        extras = [[each - c for each in others] for c, *others in rounds]
        medians = [statistics.median(c for c, *_ in rounds), *map(statistics.median, zip(*extras))]
        table.append([name, *(f"{median:.2f}" for median in medians)])
    if me == 0:
        print("\n".join(f"| {' | '.join(row)} |" for row in table))


if __name__ == "__main__":
    main()

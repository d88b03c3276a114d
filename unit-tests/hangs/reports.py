"""Runs the cases, and checks that docs/hangs.md quotes what they said.

The jobs mostly sleep, so they run side by side. TEST_VERBOSE=1 shows every job's output.
"""

import argparse
import importlib
import os
import re
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import page
from cases import CASES, SOAK_ONLY
from jobs import Failure

# Those with the longest sleeps come first.
SUBJECTS = "transfers exits kernel_waits polls long_waits threads inquiries deadlocks mismatches departures"
JOBS_AT_ONCE = 16


def attempt(name: str) -> bool:
    start = time.monotonic()
    try:
        CASES[name]()
    except Failure as failure:
        print(f"FAILED {name}: {failure}", flush=True)
        return False
    print(f"ok {name} in {time.monotonic() - start:.1f} s", flush=True)
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--soak", action="store_true", help="adds further layouts, and slow cases")
    parser.add_argument("--only", default=os.environ.get("TEST_ONLY"), help="a pattern for names")
    args = parser.parse_args()
    for subject in SUBJECTS.split():
        importlib.import_module(subject)
    chosen = [name for name in CASES if args.soak or name not in SOAK_ONLY]
    chosen = [name for name in chosen if re.search(args.only or "", name)]
    with ThreadPoolExecutor(JOBS_AT_ONCE) as pool:
        failures = list(pool.map(attempt, chosen)).count(False)
    print(f"{len(chosen)} cases, of which {failures} failed")
    if not args.only and not failures:
        for quotation in page.unseen(args.soak):
            failures += 1
            print(f"FAILED: no job said what docs/hangs.md quotes:\n{quotation}")
    return 1 if failures or not chosen else 0


if __name__ == "__main__":
    sys.exit(main())

"""Does what a page of the manual tells a new user to do, in one shell and a new home folder.

A fenced block is one of three things. `sh` holds commands, which must succeed. `text` holds all that
the commands before it print, in any order, with `...` for what varies. Any other is a file, which
the line above it names, as in "`hello.c`:".
"""

import argparse
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]

# Slurm prints these if it has not yet freed the previous job's cores.
QUEUED = re.compile(r"^srun: job \d+ (queued and waiting|has been allocated).*\n", re.MULTILINE)
PART = re.compile(
    r"^(?P<level>#+) (?P<title>[^\n]*)$"
    r"|^(?:`(?P<file>[^`\n]+)`:\n\n)?```(?P<language>\w*)\n(?P<text>.*?)^```$"
    r"|^(?P<indented>    [^\n]*)$",
    re.MULTILINE | re.DOTALL,
)

# The user starts in a checkout. The real one is built already, and other tests are using the result.
PRELUDE = """
set -euo pipefail
start=$PWD
make() {
    [[ $PWD != "$start" ]] ||
        set -- -C "$CHECKOUT" --old-file=all HOLDS_LOCK=1 BUILD="$start/build" "$@"
    command make "$@"
}
"""


@dataclass
class Step:
    text: str
    file: str = ""
    expected: str = ""


def steps(page: str, only: set[str], skip: set[str]) -> Iterator[Step]:
    """A section includes those beneath it."""
    unseen = only | skip
    headings: list[str] = []
    step = Step("")
    for part in PART.finditer(page):
        if part["title"]:
            headings[len(part["level"]) - 1 :] = [part["title"]]
            unseen -= {part["title"]}
        elif skip.intersection(headings) or (only and only.isdisjoint(headings)):
            continue
        elif part["language"] == "text":
            step.expected = part["text"]
        elif part["language"] == "sh" or part["file"]:
            step = Step(part["text"], part["file"] or "")
            yield step
        else:
            sys.exit(f"this is neither a command, nor output, nor a named file:\n{part[0]}")
    if unseen:
        sys.exit(f"the page has no section called {sorted(unseen)}")


def script(step: Step, log: Path) -> str:
    if step.file:
        return f"printf %s {shlex.quote(step.text)} >{shlex.quote(step.file)}\n"
    return f"{{\n{step.text}}} >{shlex.quote(str(log))} 2>&1\n"


def agrees(output: str, expected: str) -> bool:
    lines = output.splitlines()
    for wanted in expected.splitlines():
        pattern = ".+".join(map(re.escape, wanted.split("...")))
        found = [line for line in lines if re.fullmatch(pattern, line)]
        if not found:
            return False
        lines.remove(found[0])
    return not lines


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("page", type=Path)
    parser.add_argument("--prefix", type=Path, help="the staged tree that `make` would build")
    parser.add_argument("--only", action="append", default=[], metavar="SECTION")
    parser.add_argument("--skip", action="append", default=[], metavar="SECTION")
    args = parser.parse_args()
    todo = list(steps(args.page.read_text(), set(args.only), set(args.skip)))
    if not any(step.expected for step in todo):
        sys.exit("the page shows no output to check")

    with tempfile.TemporaryDirectory() as scratch:
        home, start = Path(scratch, "home"), Path(scratch, "checkout")
        home.mkdir()
        (start / "build").mkdir(parents=True)
        if args.prefix:
            (start / "build/prefix").symlink_to(args.prefix.resolve())
        logs = [Path(scratch, f"{index}.log") for index in range(len(todo))]
        environment = {
            "CARGO_HOME": str(Path.home() / ".cargo"),
            "RUSTUP_HOME": str(Path.home() / ".rustup"),
            **os.environ,
            "HOME": str(home),
            "CHECKOUT": str(CHECKOUT),
        }
        for name in ("LD_LIBRARY_PATH", "MAKEFLAGS", "MAKELEVEL", "DESTDIR"):
            environment.pop(name, None)
        commands = PRELUDE + "".join(map(script, todo, logs))
        status = subprocess.call(["bash", "-c", commands], cwd=start, env=environment)

        for step, log in zip(todo, logs):
            if log.exists():
                output = log.read_text()
                print(f"$ {step.text}{output}", end="")
                if step.expected and not agrees(QUEUED.sub("", output), step.expected):
                    print(f"FAILED: the page shows instead:\n{step.expected}")
                    status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())

"""Keeps the reports in docs/hangs.md true."""

import re
from pathlib import Path

from jobs import TRANSCRIPTS

PAGE = Path(__file__).parents[2] / "docs/hangs.md"
# The report that takes two minutes to get.
SLOW = "no progress for 120 s"
# What changes from run to run, or with an edit to a scene.
VARIABLES = {
    r"/\S*/": "",
    r"(\.c|\.cpp):\d+": r"\1",
    r"(lasted|moved for|submitted|completed|waiting) \d+": r"\1",
    r"job [0-9a-f]{8}": "job",
    r"fi_\w+ (failed toward PE \d): [^;]*": r"\1",
    r"^( +\d+) +\d+(  \w+) +([\d.]+ s)?": r"\1\2",
    r"PE \d(?=.*(mismatch|must make|shmem_init))": "PE",
}


def lines_of(text: str) -> set[tuple[str, ...]]:
    for pattern, replacement in VARIABLES.items():
        text = re.sub(pattern, replacement, text, flags=re.MULTILINE)
    # Either side of a mismatch may be the first to see it.
    return {
        tuple(sorted(re.findall(r"\w+", line)) if "mismatch" in line else line.split())
        for line in text.splitlines()
    }


def unseen(with_slow: bool) -> list[str]:
    """The page's `text` blocks whose lines no one job has all printed."""
    quotations = re.findall(r"^```text\n(.*?)^```", PAGE.read_text(), re.MULTILINE | re.DOTALL)
    said = [lines_of(transcript) for transcript in TRANSCRIPTS]
    due = [quotation for quotation in quotations if with_slow or SLOW not in quotation]
    assert due, "the page quotes nothing"
    return [quotation for quotation in due if not any(lines_of(quotation) <= job for job in said)]

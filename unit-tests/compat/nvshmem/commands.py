"""What builds.py and tree.py share. Both take the arguments CHECK PREFIX CUDA."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

HERE = Path(__file__).resolve().parent
PREFIX, CUDA = (Path(argument) for argument in sys.argv[2:])


def require(condition: object, fault: str) -> None:
    if not condition:
        sys.exit(f"FAILED: {fault}")


def run(*command: str | Path, fails: bool = False, **variables: str | Path) -> str:
    result = subprocess.run(
        command,
        env={**os.environ, **variables},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )
    print(result.stdout)
    require((result.returncode != 0) == fails, f"status {result.returncode} from {command}")
    return result.stdout


def main(*checks: Callable[[Path], None]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        {check.__name__: check for check in checks}[sys.argv[1]](Path(folder))

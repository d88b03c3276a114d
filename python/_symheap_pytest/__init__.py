"""A plug-in that keeps a job's hangs and failures from vanishing in pytest's capture.

A job that is ended never reaches pytest's summary. This stands outside the package, so that a run
which does not use symheap loads nothing else of it.
"""

import os
import sys
from typing import Any

# The real standard error, while pytest captures file descriptor 2.
stderr: int | None = None


def connect() -> None:
    """symheap.init calls it too, for a package that is imported later."""
    native = sys.modules.get("symheap._native")
    if native and stderr is not None:
        native.send_messages_to(stderr)


def pytest_configure(config: Any) -> None:
    global stderr
    if config.getoption("capture", "no") == "fd":
        stderr = os.dup(2)
        connect()


def pytest_runtest_logreport(report: Any) -> None:
    native = sys.modules.get("symheap._native")
    if report.failed and native and native.is_initialized() and native.n_pes() > 1:
        text = f"\nsymheap: PE {native.my_pe()}: {report.nodeid} failed\n{report.longrepr}\n"
        os.write(2 if stderr is None else stderr, text.encode(errors="replace"))

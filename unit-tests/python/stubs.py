"""Compares _native.pyi with the module."""

import os
import sys
import tempfile

from mypy import stubtest

with tempfile.TemporaryDirectory() as folder:
    os.chdir(folder)
    # Python has had a name for the buffer protocol's method only since 3.12.
    with open("allowed", "w") as allowed:
        allowed.write(
            r"symheap._native.(Array.__(release_)?buffer__|__all__|ArrayLike|Stream|Index)"
        )
    sys.exit(
        stubtest.test_stubs(stubtest.parse_options(["symheap._native", "--allowlist=allowed"]))
    )

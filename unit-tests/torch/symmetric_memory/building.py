"""The cache of what is built on first use, with builds that run together, stall and are killed."""

import errno
import io
import multiprocessing
import os
import signal
import sys
import tempfile
import unittest
from pathlib import Path
from unittest import mock

import torch
from symheap.torch import _build

# It says that it has started, and then compiles once the test lets it.
GATED = """sh -c 'echo $$ > "$0/started"; read -r go < "$0/gate"; exec c++ "$@"' """


class Building(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory(suffix=" a")))
        self.enterContext(mock.patch.dict(os.environ, TORCH_EXTENSIONS_DIR=str(self.folder)))
        self.said = self.enterContext(mock.patch.object(sys, "stderr", io.StringIO()))
        self.source = self.folder / "small.cpp"
        self.source.write_text("int one = 1;\n")

    def start_another(self) -> tuple[multiprocessing.process.BaseProcess, int]:
        """Returns a process that holds the lock, and its compiler's ID."""
        for name in "started", "gate":
            os.mkfifo(self.folder / name)
        with mock.patch.dict(os.environ, CXX=f"{GATED} '{self.folder}'"):
            other = multiprocessing.get_context("fork").Process(
                target=_build.build, args=(self.source,)
            )
            other.start()
        self.addCleanup(other.join)
        return other, int((self.folder / "started").read_text())

    def refuses(self, pattern: str) -> None:
        with self.assertRaisesRegex(_build.BuildError, pattern):
            _build.build(self.source)
        self.assertFalse(list(self.folder.rglob("*.so")))

    def test_a_rank_waits_for_another_and_says_so(self) -> None:
        self.start_another()
        with mock.patch.object(_build, "_say") as say:
            say.side_effect = lambda _: (self.folder / "gate").write_text("\n")
            self.assertTrue(_build.build(self.source).exists())
        say.assert_called_once()
        self.assertIn("waits for another to build", say.call_args.args[0])

    def test_a_killed_build_holds_nobody_up(self) -> None:
        other, compiler = self.start_another()
        self.addCleanup(os.kill, compiler, signal.SIGKILL)
        other.kill()
        other.join()
        self.assertTrue(_build.build(self.source).exists())
        self.assertNotIn("waits", self.said.getvalue())

    def test_a_stalled_build_is_overtaken(self) -> None:
        other, _ = self.start_another()
        with mock.patch.object(_build, "PATIENCE", 0.3):
            self.assertTrue(_build.build(self.source).exists())
        self.assertIn("going on without", self.said.getvalue())
        (self.folder / "gate").write_text("\n")
        other.join()
        self.assertEqual(other.exitcode, 0)

    def test_a_file_system_may_have_no_locks(self) -> None:
        with mock.patch("fcntl.lockf", side_effect=OSError(errno.ENOSYS, "")):
            self.assertTrue(_build.build(self.source).exists())

    def test_only_a_change_needs_the_compiler(self) -> None:
        library = _build.build(self.source)
        os.environ["CXX"] = "no-such-compiler"
        self.assertEqual(_build.build(self.source), library)
        library.unlink()
        self.refuses("no-such-compiler cannot be run.*install g")
        keys = {_build._key(self.source)}
        with mock.patch.object(torch.version, "git_version", "other"):
            keys.add(_build._key(self.source))
        with mock.patch("symheap.__version__", "9.9"):
            keys.add(_build._key(self.source))
        for file in self.source, self.folder / "small.hpp":
            file.write_text("int two = 2;\n")
            keys.add(_build._key(self.source))
        self.assertEqual(len(keys), 5)

    def test_failures_name_their_causes(self) -> None:
        self.source.write_text("#error a changed interface\n")
        self.refuses("(?s)does not build for PyTorch.*a changed interface")
        with mock.patch.object(torch, "__version__", "2.8.0+cu126"):
            self.refuses(r"PyTorch 2.8.0\+cu126 is too old")
        os.environ["TORCH_EXTENSIONS_DIR"] = str(self.source)
        self.refuses("set TORCH_EXTENSIONS_DIR to a folder that you can write to")


unittest.main()

"""`python -m symheap` is the `symheap` command, for when that is not on PATH."""

import os
import signal
import sys

from . import prefix

if __name__ == "__main__":
    # Python ignores these, and the job would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    # The PEs' `python` must be this one, which has symheap.
    os.environ["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()])
    os.execv(prefix() / "bin/symheap", ["symheap", *sys.argv[1:]])

"""The exceptions. Each message names the PE, the call, the value and the remedy."""


class Error(RuntimeError):
    """A call has failed."""

    __module__ = "symheap"


class InvalidArgument(Error, ValueError):
    """The call refused an argument, and did nothing."""

    __module__ = "symheap"


class OutOfMemory(Error, MemoryError):
    """Memory or teams ran out, or there is no GPU. Every PE in the call gets this."""

    __module__ = "symheap"


class Mismatch(Error):
    """PEs made different collective calls, or one was interrupted. The job cannot go on."""

    __module__ = "symheap"

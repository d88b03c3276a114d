"""Enumerations, under nvshmem4py's names and with the values of <shmem.h>."""

from enum import IntEnum


class ComparisonType(IntEnum):
    CMP_EQ = 1
    CMP_NE = 2
    CMP_GT = 3
    CMP_GE = 4
    CMP_LT = 5
    CMP_LE = 6


class SignalOp(IntEnum):
    SIGNAL_SET = 0
    SIGNAL_ADD = 1

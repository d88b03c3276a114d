"""A job under pytest, which captures standard error, and would print failures only at its end."""

import sys

import pytest


def test_fails_on_one_pe():
    import symheap

    symheap.init()
    assert symheap.my_pe() == 0


def test_hangs():
    import symheap

    symheap.wait_until(symheap.zeros(1, int), symheap.ComparisonType.CMP_EQ, 1)


if __name__ == "__main__":
    sys.exit(pytest.main(["-p", "_symheap_pytest", "-p", "no:cacheprovider", __file__]))

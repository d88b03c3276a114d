"""test_tool.py SYMHEAP: tries `symheap bench` as a user would. It asserts nothing about speed."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

SYMHEAP = sys.argv[1]


def bench(folder: Path, *options: str) -> subprocess.CompletedProcess[str]:
    command = [SYMHEAP, "bench", "--seconds", "0.001", "--output", str(folder), *options]
    settings = {**os.environ, "SYMHEAP_PES_PER_NODE": "1", "SYMHEAP_STATS": "1"}
    settings["SYMHEAP_COSTS"] = "latency=7"
    return subprocess.run(
        command, env=settings, capture_output=True, text=True, timeout=150, check=False
    )


def a_sweep_gives_a_table_json_and_plots(folder: Path) -> None:
    job = bench(folder, "--largest", " 32 KiB", "--", SYMHEAP, "run", "-n", "2")
    assert job.returncode == 0, job.stderr
    assert "kernel 1/" in job.stderr and "pe=0 direct=" in job.stderr, job.stderr
    assert "Bandwidth of a get, in GB/s" in job.stdout, job.stdout
    written = json.loads((folder / "figures.json").read_text())
    assert written["pes_per_node"] == "1" and written["launcher"][1:] == ["run", "-n", "2"], written
    figures = written["figures"]
    assert all(figure["value"] > 0 for figure in figures)
    for issuer in ("host", "kernel"):
        sums = [f["bytes"] for f in figures if (f["line"], f["from"]) == ("sum_reduce", issuer)]
        assert sums == [1 << power for power in range(3, 16)], sums
    issued = {(figure["line"], figure["from"]) for figure in figures}
    assert {
        ("get_from_a_computing_pe", "bound host"),
        ("kernel_get_after_a_phase", "kernel"),
        ("poll_pingpong", "host"),
    } <= issued, issued
    assert " last_put_before_computing " in job.stdout, job.stdout
    model = written["model"]
    assert model["costs"]["assumed"]["latency"] == 7 and model["costs"]["measured"]["latency"] > 0
    assert "assumed  SYMHEAP_COSTS=latency=7.00," in job.stdout, job.stdout
    barrier = model["predictions"][0]
    assert (barrier["line"], barrier["algorithm"]) == ("barrier_all", "doubling"), barrier
    assert barrier["predicted"] >= 7 and len(model["predictions"]) == 1 + 2 * 13 + 4, model
    curves = ElementTree.parse(folder / "put_bw.svg").findall("{*}polyline")
    assert [len(curve.attrib["points"].split()) for curve in curves] == [13, 13]


def bad_input_is_named(folder: Path) -> None:
    for options, message in [
        (["-n", "1"], "needs at least 2 PEs"),
        (["--largest", "4"], "from 8 bytes to 1G"),
        (["--", "no-such-launcher"], 'cannot run "no-such-launcher"'),
        (["--", "true"], "ended at put_quiet_8B"),
    ]:
        job = bench(folder, *options)
        assert job.returncode != 0 and message in job.stderr, job.stderr


with tempfile.TemporaryDirectory() as top:
    a_sweep_gives_a_table_json_and_plots(Path(top) / "a folder")
    bad_input_is_named(Path(top))

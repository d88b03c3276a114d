"""Runs jobs with a profile, a trace or an NVTX tool, and checks what each says of them."""

import json
import os
import re
import subprocess
import tempfile
import unittest
from html.parser import HTMLParser
from pathlib import Path
from typing import Any

HERE = Path(__file__).parent
PREFIX = Path(os.environ["TEST_PREFIX"])
SCENES, KERNELS = os.environ["TEST_PROFILED_SCENES"], os.environ["TEST_PROFILED_KERNELS"]
OSHRUN = [str(PREFIX / "bin/oshrun"), "-np", "4"]
ODD_NAME = "<img src=x onerror=alert(1)>&amp;\"'\\.c:7"


def line_of(text: str, file: Path = HERE / "scenes.c") -> str:
    lines = enumerate(file.read_text().splitlines(), 1)
    [number] = [number for number, line in lines if text in line]
    return f"{file.name}:{number}"


class Page(HTMLParser):
    def __init__(self, file: Path) -> None:
        super().__init__()
        self.tags: set[str] = set()
        self.texts: list[str] = []
        self.feed(file.read_text())

    def handle_starttag(self, tag: str, attrs: object) -> None:
        self.tags.add(tag)

    def handle_data(self, data: str) -> None:
        self.texts.append(data)


class Jobs(unittest.TestCase):
    def setUp(self) -> None:
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def job(self, *command: str, per_node: int = 4, status: int = 0, **settings: str) -> str:
        """Runs a job in the test's folder, and returns all that it printed."""
        settings["SYMHEAP_PES_PER_NODE"] = str(per_node)
        job = subprocess.run(
            command,
            cwd=self.folder,
            env=os.environ | settings,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=60,
            check=False,
        )
        self.assertEqual(job.returncode, status, job.stdout)
        return job.stdout

    def load(self, name: str = "symheap-profile.json") -> Any:
        result = json.loads((self.folder / name).read_text())
        self.assertEqual(result["version"], 1)
        return result

    def site(self, label: str, file: str = "scenes.c") -> tuple[str, int, int]:
        """The routine, the calls and the bytes of the line with that label."""
        line = line_of(f"[{label}]", HERE / file)
        [row] = [row for row in self.load()["sites"] if row["site"].endswith(line)]
        return row["routine"], row["calls"], row["bytes"]

    def events(self, **fields: object) -> list[Any]:
        events = self.load("symheap-trace.json")["traceEvents"]
        return [event for event in events if fields.items() <= event.items()]


class Profile(Jobs):
    def test_the_planted_straggler_and_hot_spot_are_named(self) -> None:
        line = line_of("shmem_long_atomic_inc", HERE / "../../examples/lopsided.c")
        for per_node in 4, 2, 1:
            output = self.job(*OSHRUN, "--profile", os.environ["TEST_LOPSIDED"], per_node=per_node)
            self.assertEqual(output.count("Call sites"), 1, output)
            self.assertIn("20000 updates: correct", output)
            self.assertIn("Straggler  PE 2 was busy", output)
            self.assertRegex(output, rf"Hot spot   PE 1 is the target .* from \S*{line}\n")
            profile = self.load()
            self.assertEqual((profile["straggler"]["pe"], profile["hot_spot"]["pe"]), (2, 1))
            self.assertGreater(profile["pes"][2]["awaited_ns"], 0)

    def test_calls_and_bytes_are_exact_for_each_site_and_pair(self) -> None:
        for per_node in 4, 1:
            self.job(*OSHRUN, "--profile", SCENES, "calls", per_node=per_node)
            self.check_calls()

    def test_a_statically_linked_program_has_the_same_sites(self) -> None:
        library = [f"-I{PREFIX}/include", f"{PREFIX}/lib/libsymheap.a", "-pthread", "-ldl", "-lm"]
        self.job("cc", "-g", str(HERE / "scenes.c"), *library)
        self.job(OSHRUN[0], "--profile", "-np", "4", "./a.out", "calls")
        self.check_calls()

    def check_calls(self) -> None:
        self.assertEqual(self.site("first p"), ("shmem_long_p", 40, 320))
        self.assertEqual(self.site("second p"), ("shmem_long_p", 80, 640))
        self.assertEqual(self.site("putmem"), ("shmem_putmem", 4, 4000))
        self.assertEqual(self.site("iput"), ("shmem_long_iput", 4, 160))
        self.assertEqual(self.site("signal"), ("shmem_putmem_signal", 4, 432))
        self.assertEqual(self.site("g"), ("shmem_long_g", 4, 32))
        self.assertEqual(self.site("alltoall"), ("shmem_long_alltoall", 4, 2048))
        self.assertEqual(self.site("thread"), ("shmem_long_atomic_add", 2400, 19200))
        profile = self.load()
        [puts] = [row for row in profile["routines"] if row["routine"] == "shmem_long_p"]
        self.assertEqual(puts["calls"], 120)
        self.assertEqual(profile["matrix"]["operations"][1], [600, 1, 38, 0])
        self.assertEqual(profile["matrix"]["bytes"][1], [4800, 8, 1388, 0])
        self.assertEqual([profile["pairs"][0][key] for key in ("from", "to")], [3, 0])

    def test_a_wait_names_the_pe_that_it_is_for(self) -> None:
        for per_node in 4, 1:
            self.job(*OSHRUN, "--profile", SCENES, "waits", per_node=per_node)
            longest = [pe["waits"][0].get("pe") for pe in self.load()["pes"][:2]]
            self.assertEqual(longest, [3, 2])

    def test_names_stay_text(self) -> None:
        program = self.folder / "<b>&lt;"
        program.symlink_to(SCENES)
        self.job(*OSHRUN, "--profile", "--trace", str(program), "calls")
        [site] = [row["site"] for row in self.load()["sites"] if row["routine"] == "shmem_fence"]
        self.assertTrue(site.endswith(ODD_NAME), site)
        self.assertEqual(self.events(name="shmem_fence")[0]["args"]["site"], site)
        page = Page(self.folder / "symheap-profile.html")
        self.assertIn(site, page.texts)
        self.assertTrue(any(text.startswith(f"{program} on 4 PEs") for text in page.texts))
        self.assertIn("PE 1 to PE 2: 38", page.texts)
        self.assertEqual(page.tags & {"img", "script", "link"}, set())

    def test_every_ending_has_one(self) -> None:
        for scene, status, count in ("return", 0, 200), ("global_exit", 7, 200), ("twice", 0, 400):
            self.job(*OSHRUN, "--profile", "--trace", SCENES, scene, per_node=2, status=status)
            self.assertEqual(self.site("barriers"), ("shmem_barrier_all", count, 0))
            self.assertEqual(len(self.events(name="shmem_barrier_all")), count)

    def test_a_stopped_pe_is_left_out(self) -> None:
        output = self.job(*OSHRUN, "--profile", SCENES, "stopped", status=7)
        self.assertIn("1 of the PEs sent nothing", output)
        self.assertEqual(self.load()["missing_pes"], [1])

    def test_pe_0_decides_under_another_launcher(self) -> None:
        hydra = [os.environ["TEST_HYDRA"], "-launcher", "fork", "-iface", "lo"]
        first = ["-np", "1", "-env", "SYMHEAP_PROFILE", " Run 1.html ", SCENES]
        self.job(*hydra, *first, ":", "-np", "3", SCENES)
        self.assertEqual(len(self.load("Run 1.json")["pes"]), 4)
        self.assertTrue((self.folder / "Run 1.html").exists())

    def test_a_bad_path_ends_the_job_before_it_starts(self) -> None:
        for what in "profile", "trace":
            output = self.job(*OSHRUN, f"--{what}=absent/", SCENES, status=1)
            self.assertEqual(output.count(f"cannot write the {what} to"), 1, output)
            self.assertNotIn("started", output)
        output = self.job(*OSHRUN, "--profile=a", "--trace=a.json", SCENES, status=1)
        self.assertIn("give them different names", output)

    def test_a_full_disk_is_reported_and_the_summary_is_still_printed(self) -> None:
        for name in "symheap-profile.json", "symheap-trace.json":
            (self.folder / name).symlink_to("/dev/full")
        output = self.job(*OSHRUN, "--profile", "--trace", SCENES)
        self.assertEqual(output.count("No space left"), 2, output)
        self.assertIn("Call sites", output)

    def test_nothing_is_written_unless_asked(self) -> None:
        self.assertEqual(self.job(*OSHRUN, SCENES, SYMHEAP_PROFILE="Off"), "started\n")
        self.assertEqual(list(self.folder.glob("**/symheap*")), [])


class Trace(Jobs):
    def test_kernels_entries_and_the_proxys_sleeps_are_there(self) -> None:
        self.job(*OSHRUN, "--profile", "--trace", KERNELS, per_node=2, SYMHEAP_PROGRESS="sleep")
        self.assertEqual(self.site("overload", "kernels.cpp"), ("shmem_long_p", 4, 32))
        # Only PEs 1 and 3 have a far target, so only theirs go by ring.
        self.assertEqual(self.load()["matrix"]["operations"][1], [0, 1, 2001, 0])
        self.assertEqual(self.load()["matrix"]["operations"][2], [0, 0, 1, 0])
        counts = {row["routine"]: row["calls"] for row in self.load()["kernels"]}
        self.assertEqual((counts["kernel put"], counts["kernel fetching atomic"]), (4000, 2))
        begins, ends = (self.events(name="kernel put", pid=2, ph=phase) for phase in "be")
        self.assertEqual((len(begins), len(ends)), (2000, 2000))
        [before] = self.events(name="shmem_calloc", pid=2)
        [after] = self.events(name="shmem_finalize", pid=2)
        for begin, end in zip(begins, ends):
            self.assertEqual((begin["id2"], begin["args"]["target_pe"]), (end["id2"], 2))
            self.assertLess(max(before["ts"], begin["ts"]), end["ts"])
            self.assertLess(end["ts"], after["ts"] + after["dur"])
        self.assertEqual({event["pid"] for event in self.events(cat="proxy")}, {1, 2, 3, 4})

    def test_it_says_what_it_dropped(self) -> None:
        output = self.job(*OSHRUN, "--trace", SCENES, SYMHEAP_TRACE_EVENTS="20")
        # Each PE makes 50 barriers and a finalize.
        self.assertIn("124 host calls", output)
        self.assertEqual(len(self.events(cat="call")), 80)
        dropped = self.events(name="dropped host calls", ph="b")
        self.assertEqual([event["args"]["count"] for event in dropped], [31] * 4)

    def test_pes_with_different_clocks_are_put_on_one(self) -> None:
        shifted = 'exec unshare --time --fork --monotonic "$((1000 + PMI_RANK * 777))" "$@"'
        if subprocess.run(["sh", "-c", shifted, "sh", "true"], check=False).returncode != 0:
            self.skipTest("time namespaces need root, and Linux 5.6")
        self.job(*OSHRUN, "--trace", "sh", "-c", shifted, "sh", SCENES, per_node=2)
        error = self.load("symheap-trace.json")["otherData"]["clock_error_ns"] / 1000
        self.assertTrue(0 < error < 10e6)
        pes = [self.events(name="shmem_barrier_all", pid=pid) for pid in (1, 2, 3, 4)]
        self.assertEqual([len(calls) for calls in pes], [50] * 4)
        for calls in zip(*pes):
            # No PE leaves a barrier before the last has entered it.
            first_end = min(call["ts"] + call["dur"] for call in calls)
            self.assertLess(max(call["ts"] for call in calls), first_end + 2 * error)


class Nvtx(Jobs):
    def test_a_tool_gets_a_range_for_each_call_if_asked(self) -> None:
        tool = os.environ["TEST_NVTX_TOOL"]
        output = self.job(*OSHRUN, SCENES, NVTX_INJECTION64_PATH=tool, SYMHEAP_NVTX="1")
        ranges = re.findall("^range symheap: (.*)$", output, re.MULTILINE)
        self.assertEqual(sorted(ranges), ["shmem_barrier_all"] * 200 + ["shmem_finalize"] * 4)
        self.assertEqual(self.job(*OSHRUN, SCENES, NVTX_INJECTION64_PATH=tool), "started\n")

    def test_a_missing_tool_gets_one_warning(self) -> None:
        output = self.job(*OSHRUN, SCENES, SYMHEAP_NVTX="1")
        self.assertEqual(output.count("NVTX_INJECTION64_PATH is not set"), 1, output)


if __name__ == "__main__":
    unittest.main()

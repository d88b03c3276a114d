"""joining.py PROGRAM CASE: starts network.c by torchrun's variables, on the hosts of cluster.sh."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

PROGRAM, CASE = sys.argv[1:]
MASTER = "10.1.0.1"
PORT = 19500
REMEDY = "give every PE the same SYMHEAP_SECRET"
ONE_USER = "start every PE as the same user"
NOBODY = "65534"


class Pe:
    def __init__(self, rank: int, host: int, **variables: object) -> None:
        size = variables.get("WORLD_SIZE", 2)
        defaults: dict[str, object] = {
            "RANK": rank,
            "WORLD_SIZE": size,
            "MASTER_ADDR": MASTER,
            "HOME": HOME,
            "TEST_PES": size,
            "TEST_PES_PER_NODE": 1,
            "SYMHEAP_PES_PER_NODE": 1,
        }
        inherited = {name: value for name, value in os.environ.items() if "PMI_" not in name}
        self.process = subprocess.Popen(
            ["nsenter", f"--net=/run/netns/host{host}", PROGRAM, "near"],
            env=inherited | {name: str(value) for name, value in (defaults | variables).items()},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def says(self, *texts: str) -> None:
        assert self.process.stdout
        line = self.process.stdout.readline()
        assert all(text in line for text in texts), line

    def ends(self, status: int, *texts: str) -> str:
        output = self.process.communicate()[0]
        assert self.process.returncode == status, (self.process.returncode, output)
        assert all(text in output for text in texts), output
        return output


def all_pass(first: Pe, *others: Pe) -> str:
    for pe in others:
        pe.ends(0)
    return first.ends(0, "passed")


def await_socket(text: str, *options: str) -> None:
    """This script runs on host 0."""
    while text not in subprocess.check_output(["ss", "-nH", *options], text=True):
        time.sleep(0.01)


def await_port() -> None:
    await_socket(f":{PORT} ", "-tl")


def cut() -> None:
    command = "nsenter --net=/run/netns/switch ip link set front1 nomaster"
    subprocess.run(command.split(), check=True)


def new_home() -> Path:
    return Path(tempfile.mkdtemp(dir=HOME))


def only_the_same_secret_admits() -> None:
    first = Pe(0, host=0)
    await_port()
    with socket.create_connection((MASTER, PORT)), socket.create_connection((MASTER, PORT)) as web:
        web.sendall(b"GET / HTTP/1.1\r\n")
        Pe(1, host=1, HOME=new_home()).ends(1, "has another secret", REMEDY)
        output = all_pass(first, Pe(1, host=1))
    assert output.count("refused a caller from 10.1.0.2") == 1, output
    assert (HOME / ".symheap-secret").stat().st_mode & 0o777 == 0o600


def a_taken_port_is_passed_over() -> None:
    with socket.create_server((MASTER, PORT)):
        assert "cannot listen on port" in all_pass(Pe(0, host=0), Pe(1, host=1))
        Pe(0, host=0, SYMHEAP_MASTER_PORT=PORT).ends(1, "SYMHEAP_MASTER_PORT to a free one")


def the_setting_replaces_the_file() -> None:
    secret = "Not for any log, please"
    home = new_home()
    (home / ".symheap-secret").touch(0o600)
    (home / ".symheap-secret").write_text(f"\ufeff{secret}\r\n")
    first = Pe(0, host=0, HOME="/missing", SYMHEAP_SECRET=f" {secret} ", SHMEM_INFO=1)
    output = all_pass(first, Pe(1, host=1, HOME=home))
    assert "SYMHEAP_SECRET = " in output, output
    assert secret not in output, output


def only_several_machines_need_a_secret() -> None:
    (HOME / ".symheap-secret").write_text("long enough, but anyone can read it")
    (HOME / ".symheap-secret").chmod(0o644)
    for why, variables in [
        ("other users have access", {}),
        ("/missing/.symheap-secret: No such", {"HOME": "/missing"}),
        ("SYMHEAP_SECRET is too short", {"SYMHEAP_SECRET": "123"}),
    ]:
        for rank in 0, 1:
            Pe(rank, host=rank, LOCAL_WORLD_SIZE=1, **variables).ends(1, why, REMEDY)
    all_pass(Pe(0, host=0, HOME="/missing"), Pe(1, host=0, HOME="/missing"))


def another_user_has_a_job_of_their_own() -> None:
    here = {"MASTER_ADDR": "localhost", "TEST_PES_PER_NODE": 2, "SYMHEAP_PES_PER_NODE": 2}
    theirs = Pe(0, host=0, TEST_USER=NOBODY, **here)
    await_socket("@symheap-rendezvous-", "-xl")
    all_pass(Pe(0, host=0, **here), Pe(1, host=0, **here))
    all_pass(theirs, Pe(1, host=0, TEST_USER=NOBODY, **here))


def both_users_are_told_of_a_refusal() -> None:
    """Each user's job then goes on, since either may be the rightful one."""
    here = {"MASTER_ADDR": "localhost", "TEST_PES_PER_NODE": 2, "SYMHEAP_PES_PER_NODE": 2}
    ours, theirs = Pe(0, host=0, **here), Pe(1, host=0, TEST_USER=NOBODY, **here)
    theirs.says("PE 1: shmem_init: ", "of user 0", f"of user {NOBODY}", ONE_USER, "MASTER_PORT")
    ours.says("PE 0: ", f"refused a caller of user {NOBODY}", ONE_USER)
    assert "refused" not in all_pass(ours, Pe(1, host=0, **here))
    all_pass(Pe(0, host=0, TEST_USER=NOBODY, **here), theirs)


def a_shared_secret_does_not_make_two_users_one_node() -> None:
    here = {"SYMHEAP_SECRET": "both users know this one", "SYMHEAP_PES_PER_NODE": 2}
    for pe in Pe(0, host=0, **here), Pe(1, host=0, TEST_USER=NOBODY, **here):
        pe.ends(1, f"(user 0)); {ONE_USER}")


def a_stopped_pe_0_is_waited_for() -> None:
    first = Pe(0, host=0, WORLD_SIZE=3, SYMHEAP_LINK_TIMEOUT=2)
    await_port()
    first.process.send_signal(signal.SIGSTOP)
    others = [Pe(rank, host=rank - 1, WORLD_SIZE=3, SYMHEAP_LINK_TIMEOUT=2) for rank in (1, 2)]
    time.sleep(5)
    first.process.send_signal(signal.SIGCONT)
    all_pass(first, *others)


def a_cut_link_ends_the_start() -> None:
    first, second = (Pe(rank, host=rank, WORLD_SIZE=3, SYMHEAP_LINK_TIMEOUT=2) for rank in (0, 1))
    # A PE opens its own socket once it has been let in.
    sockets = Path(f"/proc/{second.process.pid}/net/unix")
    await_socket("10.1.0.2:", "-t")
    while "@symheap-" not in sockets.read_text():
        time.sleep(0.01)
    cut()
    late = Pe(2, host=1, WORLD_SIZE=3, SYMHEAP_LINK_TIMEOUT=2)
    first.ends(1, "has lost its link to PE 1 (no answer from 10.1.0.2 for 2 s)")
    second.ends(1, "has lost its link to the process that gathers the PEs")
    late.ends(1, "PE 0's machine does not answer", "SYMHEAP_LINK_TIMEOUT")


with tempfile.TemporaryDirectory() as folder:
    HOME = Path(folder)
    globals()[CASE]()
print("passed")

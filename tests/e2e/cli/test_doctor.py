"""`heaptap doctor` tells what works, what is limited, and how to mend the rest."""

import os
import re
import shutil
import tempfile

from harness import HEAPTAP, execute, heaptap, needs_root, program
from tracing import Server, go_program, takes_traps

pytestmark = needs_root


def verdicts(result):
    """{(verdict, topic): text, with the next step if there is one}"""
    rows = re.findall(r"^  (\w+) +(\S.*?)  +(.*(?:\n {10}.*)?)", result.stdout, re.MULTILINE)
    found = {}
    for verdict, topic, text in rows:
        found[verdict, topic] = found.get((verdict, topic), "") + text
    return found


def test_a_healthy_machine():
    result = heaptap("doctor")
    assert os.uname().release in result.stdout
    assert re.search(r"a hit costs [1-9][\d,]* ns", verdicts(result)["ok", "probes"])
    assert result.stdout.endswith("Ready to trace.\n")


def test_a_target_is_read_but_not_probed(spawn):
    server = Server(spawn, "env", "LD_PRELOAD=libmimalloc.so.2")
    found = verdicts(heaptap("doctor", server.pid))
    assert found["ok", "in use"] == "mimalloc"
    assert "libmimalloc" in found["ok", "allocator"] and "libc.so.6" in found["ok", "allocator"]
    assert found["limit", "speed"].endswith("calloc")
    assert not takes_traps(server.do("keep"))


def test_a_target_with_no_known_allocator(spawn):
    target = spawn(go_program())
    target.stdout.readline()
    problem = verdicts(heaptap("doctor", target.pid, status=1))["problem", "target"]
    assert "no allocator" in problem and f"heaptap explain {target.pid}" in problem


def test_a_hostile_name_stays_text(spawn):
    server = Server(spawn, path=shutil.copy(program("prefork.c", "-static"), "./a\x1b[2Jb"))
    assert "\x1b" not in heaptap("doctor", server.pid).stdout


def test_without_rights(spawn):
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        found = verdicts(execute("setpriv", "--reuid=65534", shutil.copy(HEAPTAP, folder), "doctor",
                                 Server(spawn).pid, status=1))
    assert "CAP_SYS_ADMIN" in found["problem", "rights"] and "sudo" in found["problem", "rights"]
    assert ("problem", "target") in found


def test_no_such_target():
    assert "no process" in heaptap("doctor", "no-such-program", status=1).stderr

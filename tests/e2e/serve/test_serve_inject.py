"""heaptap serve --inject, which samples all the time."""

import collections
import contextlib
import os
import pathlib
import re
import shutil
import signal
import uuid

import tracing
from harness import execute, heaptap, needs_root, program, wait_until
from injecting import changed_files, gate_mappings
from scrapers import Pprof
from serving import Server, as_user, ask

pytestmark = needs_root

HEAP = "/debug/pprof/heap"
IN_USE, ALLOCATED = ("inuse_objects", "count"), ("alloc_objects", "count")


def flat_out(spawn, path=None):
    return tracing.Server(spawn, path=path or program("flat_out.c"))


def under(reply, function, kind=IN_USE):
    assert reply.status == 200, reply.body
    return sum(sample.values[kind] for sample in Pprof(reply.body).samples
               if function in sample.functions)


def probe_descriptors(server):
    kinds = collections.Counter()
    for link in pathlib.Path(f"/proc/{server.process.pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            kinds.update(re.findall(".*(?:bpf|perf|gate).*", os.readlink(link)))
    return kinds


def test_pprof_gets_all_since_the_start(spawn, tmp_path, monkeypatch):
    monkeypatch.setenv("PPROF_TMPDIR", str(tmp_path))
    first, second = flat_out(spawn), flat_out(spawn)
    server = Server(spawn, "--inject", first.pid, second.pid)
    first.do("keep 3")
    second.do("keep 7")
    assert under(server.get(f"{HEAP}?target={first.pid}"), "keep") == 3
    first.do("keep 2")
    top = execute("go", "tool", "pprof", "-top",
                  f"http://127.0.0.1:{server.port}{HEAP}?target={first.pid}").stdout
    assert "Type: inuse_space" in top and re.search(r" 120B +100% +keep$", top, re.MULTILINE)
    for_alloy = server.get(f"{HEAP}?target={second.pid}&seconds=300", **{"User-Agent": "Alloy"})
    assert under(for_alloy, "keep", ALLOCATED) == 7 and not Pprof(for_alloy.body).duration_ns
    wait_until(lambda: server.values("allocations_total") == [5, 7])
    execute("promtool", "check", "metrics", input=server.get("/metrics").body.decode())

    server.process.send_signal(signal.SIGHUP)
    assert server.process.wait(60) == 0
    assert changed_files(first.pid) == changed_files(second.pid) == set()


def test_seconds_gives_the_change_and_holds_up_no_scrape(spawn):
    target = flat_out(spawn)
    server = Server(spawn, "--inject", target.pid)
    target.do("keep 3")
    with server.connect(f"GET {HEAP}?seconds=300 HTTP/1.0\r\n\r\n".encode()) as client:
        assert under(server.get(HEAP), "keep") == 3
        assert server.get(f"{HEAP}?seconds=1").status == 429
        target.do("churn 2")
        assert under(server.get(HEAP), "churn", ALLOCATED) == 6
        target.process.kill()
        window = Pprof(client.makefile("rb").read().split(b"\r\n\r\n", 1)[1])
    values = {sample.values[IN_USE]: sample for sample in window.samples}
    assert window.duration_ns and window.by_key(ALLOCATED).total() == 6
    assert set(values) == {0, 2**64 - 3} and "keep" in values[2**64 - 3].functions


def test_it_follows_restarts_and_keeps_nothing_of_them(spawn):
    path = shutil.copy(program("flat_out.c"), f"./{uuid.uuid4().hex[:12]}")
    target = flat_out(spawn, path)
    server = Server(spawn, "--inject", os.path.basename(path))
    descriptors = probe_descriptors(server)
    target.do("keep 3")
    target.process.kill()
    target.process.wait()
    wait_until(lambda: server.get(HEAP).status == 503)
    target = flat_out(spawn, path)
    wait_until(lambda: server.get(HEAP).status == 200)
    target.do("keep 4")
    assert under(server.get(HEAP), "keep") == 4
    wait_until(lambda: server.values("allocations_total") == [7])
    assert server.values("traces_total") == [2]
    wait_until(lambda: probe_descriptors(server) <= descriptors)

    target.do("exec")
    wait_until(lambda: gate_mappings(target.pid))
    assert under(server.get(HEAP), "keep") == 0
    wait_until(lambda: probe_descriptors(server)["/memfd:heaptap-gate (deleted)"] == 1)


def test_only_the_latest_children_that_ended_are_kept(spawn):
    target = spawn("/usr/bin/python3", "-c", "import os\n"
                   "print(flush=True); input()\n"
                   "for _ in range(200): os.wait() if os.fork() else os._exit(len(bytes(99_000)))\n"
                   "print(flush=True); input()")
    target.stdout.readline()
    server = Server(spawn, "--inject", "--sample", "1K", target.pid)
    print(file=target.stdin, flush=True)
    target.stdout.readline()

    def large_blocks():
        return [sample for sample in Pprof(server.get(HEAP).body).samples
                if sample.values["alloc_space", "bytes"] in range(99_000, 99_100)]

    wait_until(lambda: len(large_blocks()) == 128)
    assert not any(sample.values[IN_USE] for sample in large_blocks())
    wait_until(lambda: server.values("allocated_bytes_total")[0] > 200 * 99_000)


def test_a_user_gets_no_stacks_of_roots_children(spawn):
    owner = 65533
    parent = spawn("/usr/bin/python3", "-c", "import os, signal, subprocess;"
                   f"child = subprocess.Popen('{program('flat_out.c')}'); os.setuid({owner});"
                   "print(flush=True); child.wait(); print(flush=True); signal.pause()")
    parent.stdout.readline(), parent.stdout.readline()
    server = Server(spawn, "--inject", parent.pid)
    print("keep 3", file=parent.stdin, flush=True)
    parent.stdout.readline()
    assert ask(server, owner, HEAP) == 403
    parent.stdin.close()
    parent.stdout.readline()
    assert under(server.get(HEAP), "keep", ALLOCATED) == 3
    client = ("import http.client, sys; c = http.client.HTTPConnection('127.0.0.1', sys.argv[1]);"
              f"c.request('GET', '{HEAP}'); print(c.getresponse().read().hex())")
    fetched = bytes.fromhex(
        execute(*as_user(owner), "/usr/bin/python3", "-c", client, server.port, cwd="/").stdout)
    assert not any("keep" in sample.functions for sample in Pprof(fetched).samples)


def test_a_refusal_ends_it_and_restores_the_other_targets(spawn):
    first, second = flat_out(spawn), flat_out(spawn)
    with tracing.stopped(second.process):
        result = heaptap("serve", "--inject", "-l", "0", first.pid, second.pid, status=1)
    assert "--inject is refused: it is stopped" in result.stderr
    assert changed_files(first.pid) == set()

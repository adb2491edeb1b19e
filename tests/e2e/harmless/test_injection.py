"""`--inject` leaves its target as it was. INJECT_CYCLES=1000 makes the first test a long one."""

import itertools
import os
import pathlib
import resource
import signal
import subprocess
import sys

import pytest

from cgroups import frozen
from harness import HEAPTAP, PROGRAMS, attach, heaptap, needs_root, program, wait_until
from injecting import changed_files, cycle, gate_mappings
from tracing import Server, finish, linked_with, stopped

pytestmark = needs_root

CALLS = {"restart_syscall": 219, "memfd_create": 319, "swapon": 167}


def busy(spawn, *works, launcher=(), allocator="glibc"):
    command = [*launcher, linked_with(allocator, "busy_threads.cc"), *works]
    return Server(spawn, *command[:-1], path=command[-1], stderr=subprocess.DEVNULL)


def assert_as_before(server):
    assert server.do("") == server.pid
    assert changed_files(server.pid) == set()


def assert_refused(server, reason):
    assert reason in cycle(server.pid, status=1).stderr
    assert not gate_mappings(server.pid)


def signal_masks(pid):
    return [line for status in sorted(pathlib.Path(f"/proc/{pid}/task").glob("*/status"))
            for line in status.read_text().splitlines() if line.startswith("SigBlk")]


@pytest.mark.timeout(300 + 3 * int(os.environ.get("INJECT_CYCLES", 0)))
@pytest.mark.parametrize("allocator", ["glibc", "jemalloc", "tcmalloc", "mimalloc"])
def test_cycles(spawn, allocator):
    # Debian's mimalloc aborts where others throw.
    works = ["busy", "threads", "signals"] if allocator == "mimalloc" else []
    server = busy(spawn, *works, allocator=allocator)
    tracer = attach(spawn, server.pid, "--inject")
    server.do("")
    assert finish(tracer)["processes"][0]["totals"]["allocations"] > 100
    assert_as_before(server)
    first = gate_mappings(server.pid)
    for _ in range(int(os.environ.get("INJECT_CYCLES", allocator == "glibc"))):
        assert "keeps its gate" not in cycle(server.pid).stderr
        assert_as_before(server)
    assert gate_mappings(server.pid) == first


def test_heaptap_is_killed_at_each_step(spawn):
    """Every step gets a new target. CI takes each third step, from a start that varies."""
    stride = 1 if "INJECT_CYCLES" in os.environ else 3
    for step in itertools.count(1 + os.getpid() % stride, stride):
        server = busy(spawn, "coroutines", "epoll")
        masks = signal_masks(server.pid)
        result = cycle(server.pid, status=None, env={"HEAPTAP_KILL_AT_STEP": str(step)})
        assert server.do("") == server.pid, step
        assert signal_masks(server.pid) == masks, step
        if stride == 1 or 7 <= step <= 9:  # these three leave the loader behind
            cycle(server.pid)
            assert_as_before(server)
        server.process.kill()
        if result.returncode != -signal.SIGKILL:
            break
    assert result.returncode == 0 and step > 30


def test_a_gate_that_was_left_is_taken_over(spawn):
    server = busy(spawn, "coroutines")
    tracer = attach(spawn, server.pid, "--inject")
    tracer.kill()
    tracer.wait()
    left = gate_mappings(server.pid)
    assert "jumps to the gate" in heaptap("doctor", server.pid).stdout
    tracer = attach(spawn, server.pid, "--max-overhead", "none")
    server.do("")
    plain = finish(tracer)
    assert any("idle gate" in notice for notice in plain["notices"])
    assert plain["processes"][0]["totals"]["frees"] > 100 and not plain["injected"]
    assert changed_files(server.pid) == {"libc.so.6"}
    tracer = attach(spawn, server.pid, "--inject")
    server.do("")
    assert finish(tracer)["processes"][0]["totals"]["allocations"] > 0
    assert_as_before(server)
    assert gate_mappings(server.pid) == left


def test_the_gate_of_another_version_is_replaced(spawn):
    server = busy(spawn, "coroutines")
    tracer = attach(spawn, server.pid, "--inject")
    tracer.kill()
    tracer.wait()
    for span in gate_mappings(server.pid):
        with open(f"/proc/{server.pid}/map_files/{span}", "r+b") as file:
            file.seek(-1, os.SEEK_END)
            file.write(b"!")
    tracer = attach(spawn, server.pid, "--inject")
    server.do("")
    assert finish(tracer)["processes"][0]["totals"]["allocations"] > 0
    assert_as_before(server)


def test_a_probe_that_ends_in_another_process_leaves_the_jump_whole(spawn):
    """From that address to the nearest free page, a jump has 0xcc at offset 3."""
    allocator = program("bump_allocator.c", "-c", "-Dmalloc=plain_malloc", "-DHEAP_BYTES=65536",
                        *(f"-D{name}=je_{name}" for name in ("calloc", "realloc", "free")))
    path = program("flat_out.c", "-static", "-Dmalloc=je_malloc", "-Dfree=je_free",
                   "-Drealloc=je_realloc", "-DCACHE_ENTRIES=1", str(allocator),
                   str(PROGRAMS / "late_push.S"), "-Wl,--section-start=.late_push=0x4001000",
                   "-Wl,-Ttext-segment=0x3cc8000")
    sampled, probed = Server(spawn, path=path), Server(spawn, path=path)
    tracer = attach(spawn, sampled.pid, "--inject")
    finish(attach(spawn, probed.pid, profile="other.heap"), "other.heap")
    sampled.do("keep 10")
    assert finish(tracer)["processes"][0]["totals"]["live_blocks"] == 10
    assert changed_files(sampled.pid) == set()


@pytest.mark.parametrize("first, second", [(["--inject"], ["--inject"]), (["--inject"], []),
                                           ([], ["--inject"])])
def test_a_second_heaptap_is_refused(spawn, first, second):
    server = busy(spawn, "coroutines")
    tracer = attach(spawn, server.pid, "--max-overhead", "none", *first)
    assert "another heaptap" in heaptap("attach", server.pid, *second, status=1).stderr
    assert "would be refused: another heaptap" in heaptap("doctor", server.pid).stdout
    finish(tracer)
    assert_as_before(server)


def test_two_start_at_once(spawn):
    server = busy(spawn)
    tracers = [spawn(HEAPTAP, "attach", "--inject", server.pid, "-d", "200ms", "-q", "-o", name,
                     stderr=subprocess.DEVNULL) for name in "ab"]
    assert min(tracer.wait() for tracer in tracers) == 0
    assert_as_before(server)


def test_a_filter_that_would_kill_is_refused(spawn):
    server = busy(spawn, "epoll", launcher=[program("filtered.c"), CALLS["memfd_create"]])
    assert "forbids memfd_create" in heaptap("doctor", server.pid).stdout
    assert_refused(server, "seccomp filter forbids memfd_create")
    assert_as_before(server)


@pytest.mark.parametrize("call", ["swapon", "restart_syscall"])
def test_other_filters_are_no_obstacle(spawn, call):
    server = busy(spawn, "timeouts", launcher=[program("filtered.c"), CALLS[call]])
    cycle(server.pid)
    assert_as_before(server)


def test_a_target_without_a_free_descriptor_is_refused_with_the_next_step(spawn):
    server = busy(spawn, "coroutines")
    resource.prlimit(server.pid, resource.RLIMIT_NOFILE, (3, 3))
    assert_refused(server, "Too many open files\nheaptap: trace without --inject")
    assert_as_before(server)


def test_a_stopped_target_is_refused(spawn):
    server = busy(spawn, "coroutines")
    with stopped(server.process):
        assert_refused(server, "it is stopped")
    assert_as_before(server)


def test_a_frozen_target_is_refused(spawn):
    server = busy(spawn, "coroutines")
    with frozen(server.pid):
        assert_refused(server, "its cgroup is frozen")
    assert_as_before(server)


def test_a_target_that_is_stopped_meanwhile_is_restored_and_stays_stopped(spawn):
    server = busy(spawn, "coroutines")
    tracer = attach(spawn, server.pid, "--inject")
    with stopped(server.process):
        finish(tracer)
        assert changed_files(server.pid) == set()
        wait_until(lambda: ") T " in pathlib.Path(f"/proc/{server.pid}/stat").read_text())
    assert_as_before(server)


def test_a_target_under_gdb_is_refused(spawn):
    server = busy(spawn, "coroutines")
    gdb = spawn("gdb", "-nx", "-q", "--readnever", "-p", server.pid, "-ex", r"echo ready\n")
    assert "ready\n" in gdb.stdout
    assert_refused(server, f"pid {gdb.pid} is debugging it")
    gdb.communicate("detach\n")
    assert_as_before(server)


def test_a_blocked_write_is_not_cut_short(spawn):
    writer = spawn(sys.executable, "-c", "import os; exit(os.write(1, bytes(2**20)) != 2**20)")
    wait_until(lambda: pathlib.Path(f"/proc/{writer.pid}/syscall").read_text().startswith("1 "))
    assert_refused(writer, "cut short")
    writer.communicate()
    assert writer.returncode == 0

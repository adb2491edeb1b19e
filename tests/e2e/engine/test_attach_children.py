"""What a process starts under `attach` counts from its first call, though nothing is stopped."""

import contextlib
import functools
import mmap
import os
import pathlib
import shutil
import subprocess
import time

import pytest

from sites import assert_sites_add_up, functions, of_size
from harness import attach, heaptap, needs_root, program, wait_until
from tracing import (LIBRARIES, MARKED_BYTES, Server, all_marked, children, finish,
                     needs_grandchildren, open_perf_events, stopped, takes_traps)

pytestmark = needs_root


class Shell(Server):
    def __init__(self, spawn, *launcher):
        self.process = spawn(*launcher, "sh", stderr=subprocess.DEVNULL)
        self.pid = self.do("echo $$")

    def run(self, script):
        assert self.do(f"{script}; echo $$") == self.pid


def report_of(spawn, script, is_stopped=True):
    """Stopped, heaptap hears of the script's processes only when they are gone.

    The whole machine's notices pile up meanwhile, so a long script must run alone.
    """
    shell = Shell(spawn)
    tracer = attach(spawn, shell.pid)
    with stopped(tracer) if is_stopped else contextlib.nullcontext():
        shell.run(script)
    return finish(tracer)


@needs_grandchildren
@pytest.mark.parametrize("is_stopped", [False, pytest.param(True, marks=pytest.mark.alone)])
def test_short_lives_are_counted_exactly(spawn, is_stopped):
    lives = program("lives.c")
    scenes = ["fork", "exec", "spawn", "vfork", "fork-in-thread", "exec-in-thread", "children 5",
              "daemon | cat"]
    report = report_of(spawn, "; ".join(f"{lives} {scene}" for scene in scenes), is_stopped)
    assert report["complete"], report["losses"]
    assert [count for count in all_marked(report) if count >= 50] == [
        *[100, 200] * 6, *[500] * 5, 300]
    for process in report["processes"]:
        assert_sites_add_up(process)


@needs_grandchildren
def test_any_new_thread_may_fork(spawn):
    server = spawn(program("lives.c"), "fork-in-crowd", 40)
    server.stdout.readline()
    tracer = attach(spawn, server.pid)
    with stopped(tracer):
        server.communicate("\n")
    report = finish(tracer, stop=None)
    assert report["complete"], report["losses"]
    assert all_marked(report) == [100, 0, 200]


@needs_grandchildren
def test_the_pid_of_one_that_died_in_exec_may_come_again(spawn):
    lives = program("lives.c")
    # The kernel finds this out only when the old program is gone.
    elf = bytearray(lives.read_bytes())
    headers = range(64, 64 + 56 * int.from_bytes(elf[56:58], "little"), 56)
    segment = next(at for at in headers if elf[at:at + 4] == b"\1\0\0\0")
    elf[segment + 40:segment + 48] = (1).to_bytes(8, "little")  # p_memsz
    pathlib.Path("broken").write_bytes(elf)
    os.chmod("broken", 0o755)
    shell = Shell(spawn, "unshare", "-pf", "--kill-child")
    tracer = attach(spawn, *children(shell.process.pid))
    for name in "./broken", lives:
        shell.run("ulimit -c 0; echo 99 > /proc/sys/kernel/ns_last_pid; for i in 1 2 3 4 5 6;"
                  f"do (unique=$(printf %099d); exec {name} keep 100) & done; wait; sleep 0.2")
    report = finish(tracer)
    forks = sorted(process["totals"]["allocations"] for process in report["processes"]
                   if process["origin"] == "fork")
    assert forks[0] and forks[::2] == forks[1::2] and all_marked(report).count(100) == 6
    assert list(report["losses"]) == ["untraced"]


def test_a_program_that_is_gone_has_its_names(spawn):
    report = report_of(spawn, f"{program('lives.c')} keep 100")
    assert report["complete"], report["losses"]
    shell, child = report["processes"]
    assert child["parent_pid"] == shell["pid"]
    assert (child["origin"], child["command"]) == ("exec", "lives")
    assert "main" in functions(of_size(child, MARKED_BYTES))


def test_a_new_allocator_in_a_program_that_is_gone_is_owned_up_to(spawn):
    script = f"LD_PRELOAD={LIBRARIES}/libjemalloc.so.2 {program('lives.c')} keep 100"
    assert not report_of(spawn, script)["complete"]


def test_a_deleted_allocator_in_a_program_that_is_gone_is_owned_up_to(spawn):
    shutil.copy(LIBRARIES / "libjemalloc.so.2", "allocator.so")
    script = f"LD_PRELOAD=./allocator.so {program('lives.c')} keep 100; rm allocator.so"
    assert not report_of(spawn, script)["complete"]


@pytest.mark.alone
def test_more_children_than_spare_slots_are_owned_up_to(spawn):
    script = f"for i in $(seq 260); do {program('lives.c')} keep 1; done"
    report = report_of(spawn, script)
    assert "joined_late" in report["losses"]
    assert {process["totals"]["allocations"] for process in report["processes"]
            if process["command"] == "lives"} == {1, None}


@pytest.mark.alone
def test_a_burst_of_children_is_counted(spawn):
    report = report_of(spawn, f"for i in $(seq 100); do {program('lives.c')} keep 50; done")
    assert report["complete"] and all_marked(report).count(50) == 100


def test_a_trace_may_begin_and_end_among_short_lives(spawn):
    shell = spawn("sh", "-c", f"while :; do {program('lives.c')} keep 100; done")
    for _ in range(3):
        tracer = attach(spawn, shell.pid, "--duration", "10ms")
        report = finish(tracer, stop=None)
        assert report["complete"], report["losses"]


@pytest.mark.alone  # every heaptap on the machine loses notices
@pytest.mark.parametrize("forks_meanwhile", [False, True])
def test_lost_notices_matter_only_to_forks_of_that_time(spawn, forks_meanwhile):
    server = Server(spawn)
    tracer = attach(spawn, server.pid, "--checkpoint", "1s")
    with stopped(tracer), open(LIBRARIES / "libm.so.6") as code:
        for _ in range(3000 * os.cpu_count()):
            mmap.mmap(code.fileno(), 1, prot=mmap.PROT_READ | mmap.PROT_EXEC).close()
        if forks_meanwhile:
            server.do("worker")
    if not forks_meanwhile:
        resumed = time.time()
        profile = pathlib.Path("trace.heap")
        wait_until(lambda: profile.exists() and profile.stat().st_mtime > resumed + 1.5)
        server.do("worker")
    assert finish(tracer)["complete"] != forks_meanwhile


def test_probes_stay_when_their_copies_are_shed(spawn):
    server = Server(spawn)
    tracer = attach(spawn, server.pid)
    events = functools.partial(open_perf_events, tracer.pid)
    worker = server.do("worker")
    for _ in range(70):
        server.do("thread")
    counts = set()
    wait_until(lambda: counts.add(now := events()) or (now == min(counts) and len(counts) > 1
                                                       and max(counts) - now >= 4))
    server.do("keep")
    report = finish(tracer)
    assert report["complete"] and all_marked(report) == [7100, 100]
    assert children(server.pid) == [worker] and not takes_traps(worker)


def test_many_workers_are_joined_at_once_and_reordered(spawn):
    server, bystander = Server(spawn), Server(spawn)
    workers = [server.do("worker") for _ in range(40)]
    tracer = attach(spawn, server.pid)
    assert not takes_traps(bystander.pid) and not takes_traps(tracer.pid)
    for _ in range(10):
        server.do("keep")
        time.sleep(0.05)
    report = finish(tracer)
    assert report["complete"] and all_marked(report) == [1000] * 41
    assert not any(takes_traps(pid) for pid in workers)


def test_a_tree_too_large_to_let_go_of_is_refused(spawn):
    shell = Shell(spawn)
    shell.run("mkfifo gate; exec 4<>gate 5<gate;"
              "for i in $(seq 1001); do (exec 4>&-; read -r line <&5) & done")
    assert "--no-children" in heaptap("attach", shell.pid, status=1).stderr

"""When `attach` lets go of a target that it slows, and what it says then."""

import os
import re

import pytest

import harness
from harness import attach, heaptap, needs_root, program
from tracing import Server, children, finish, takes_traps

pytestmark = needs_root


@pytest.mark.parametrize("limit", [None, 5])
def test_a_busy_target_is_let_go(spawn, limit):
    server = Server(spawn)
    server.do("spin")
    tracer = attach(spawn, server.pid, limit=limit)
    text, errors = tracer.communicate(timeout=60)
    report = harness.report("trace.heap")
    assert report["stop_reason"] == "overhead" and report["overhead_percent"] > (limit or 30)
    assert report["processes"][0]["totals"]["allocations"] > 0
    for said in errors, text, heaptap("report", "trace.heap").stdout:
        said = " ".join(said.split())
        assert set(re.findall(r"(\d+)% of a thread's time", said)) == {
            str(report["overhead_percent"])}
        assert f"attach {server.pid} --inject" in said and f"scan {server.pid} -o" in said
        assert "--stacks none" not in said and "Trace again" not in said
    assert not takes_traps(server.do("keep"))


def test_the_overhead_limit_can_be_lifted(spawn):
    server = Server(spawn)
    server.do("spin")
    report = finish(attach(spawn, server.pid, "--stacks", "none", "--duration", "3s"), stop=None)
    assert report["stop_reason"] == "duration" and report["overhead_percent"] > 30


@pytest.mark.alone
def test_short_bursts_do_not_end_a_trace(spawn):
    target = spawn(program("bursts.c"), 8, 50)
    assert target.stdout.readline() == "ready\n"
    tracer = attach(spawn, target.pid, limit=None)
    print(file=target.stdin, flush=True)
    report = finish(tracer, stop=None)
    assert report["stop_reason"] == "target_ended" and 0 < report["overhead_percent"] < 30


@pytest.mark.parametrize("launcher", [(), ("unshare", "-pf", "--kill-child")],
                         ids=["host", "container"])
def test_waiting_for_a_cpu_does_not_hide_the_overhead(spawn, launcher):
    """The target gets a fifth of a CPU at most, so probes take under 30% of the wall time."""
    on_one_cpu = ("taskset", "-c", max(os.sched_getaffinity(0)))
    for _ in range(4):
        spawn(*on_one_cpu, "sh", "-c", "while :; do :; done")
    server = Server(spawn, *on_one_cpu, *launcher)
    (pid,) = children(server.process.pid) if launcher else (server.pid,)
    server.do("spin")
    report = finish(attach(spawn, pid, "--duration", "20s", limit=None), stop=None)
    assert report["stop_reason"] == "overhead"

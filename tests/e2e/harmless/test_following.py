"""`run` meets every child before its first call, and the children cannot tell."""

import os
import re

import pytest

import harness
from harness import HEAPTAP, execute, needs_root, program, trace
from tracing import all_marked, linked_with, marked, server_under_run

IN_PID_NAMESPACE = ("unshare", "--pid", "--fork", "--mount-proc")


@pytest.mark.parametrize("engine, compiler", [
    pytest.param("bpf", "gcc", marks=needs_root), pytest.param("bpf", "musl-gcc", marks=needs_root),
    ("preload", "gcc")])
def test_ignored_signals_leave_blocked_calls_alone(engine, compiler):
    target = program("undisturbed.c", compiler=compiler)
    report, result = trace("sh", "-c", f"{target}; true", engine=engine)
    assert result.stdout == execute(target).stdout
    assert result.stdout.count("epoll_wait: 0,") == result.stdout.count("write: 1048576,") == 2
    assert report["complete"] and 100 in all_marked(report)


@needs_root
@pytest.mark.parametrize("launcher", [(), ("taskset", "-c", "0")], ids=["any CPU", "one CPU"])
@pytest.mark.parametrize("shell", ["sh", "bash"])  # one uses vfork, the other fork
def test_programs_with_other_allocators_count_from_their_first_call(shell, launcher):
    targets = [program("undisturbed.c", "-static"),
               program("undisturbed.c", compiler="musl-gcc"),
               program("undisturbed.c", "-static", compiler="musl-gcc"),
               linked_with("jemalloc", "undisturbed.c")]
    script = "; ".join([f"{target} exit & {target} exit" for target in targets] * 5)
    execute(*launcher, HEAPTAP, "run", "--engine", "bpf", "-o", "trace.heap", "--",
            shell, "-c", script + "; wait")
    report = harness.report("trace.heap")
    assert report["complete"], report["losses"]
    assert [marked(each) for each in report["processes"]
            if each["name"] == "undisturbed"] == [100] * 40


@needs_root
def test_a_debugger_can_attach_from_outside(spawn):
    server = server_under_run(spawn, "--engine", "bpf")
    result = execute("gdb", "-nx", "-batch", "-p", server.pid, "-ex", "info inferiors")
    assert f"process {server.pid}" in result.stdout and "detached" in result.stdout


def assert_told_apart(report, count):
    children = [each for each in report["processes"] if each["pid"] >= 5000]
    assert [marked(child) for child in children] == list(range(1, count + 1))
    # Now and then a new thread of heaptap's takes the pid first.
    assert sum(child["pid"] == 5000 for child in children) > count / 2
    assert report["complete"], report["losses"]
    return children


@needs_root
def test_children_with_one_pid_are_told_apart(engine):
    execute(*IN_PID_NAMESPACE, HEAPTAP, "run", "--engine", engine, "-o", "trace.heap", "--",
            program("undisturbed.c"), "reuse", 50)
    children = assert_told_apart(harness.report("trace.heap"), 50)
    assert {child["origin"] for child in children} == {"fork"}


@needs_root
def test_a_pid_is_reused_while_attach_is_stopped():
    script = f"""mkfifo go up log
        {program("undisturbed.c")} reuse 5 wait <go >up & target=$!
        exec 3>go; read line <up
        {HEAPTAP} attach $target -o trace.heap 2>log & tracer=$!
        exec 4<log; read line <&4
        kill -STOP $tracer; echo >&3; wait $target; kill -CONT $tracer
        cat <&4 >&2; wait $tracer"""
    execute(*IN_PID_NAMESPACE, "sh", "-ec", script)
    assert_told_apart(harness.report("trace.heap"), 5)


@needs_root
def test_a_killed_child_has_its_last_reading():
    if [int(part) for part in re.findall(r"\d+", os.uname().release)[:2]] < [6, 16]:
        pytest.skip("older kernels take a process's memory away before they tell of its end")
    report, _ = trace("sh", "-c", f"{program('undisturbed.c')} die; true")
    child = report["processes"][-1]
    assert child["ending"] == "killed" and child["memory"]["peak_rss_bytes"] > 32 << 20

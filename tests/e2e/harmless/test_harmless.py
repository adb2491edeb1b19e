"""Tracing changes nothing for the target, and nothing at all for others."""

import pytest

from harness import attach, heaptap, needs_root, program, trace, wait_until
from tracing import (LINK_FLAGS, Server, all_marked, finish, linked_with, marked, only_process,
                     server_under_run, takes_traps)


# Debian's mimalloc aborts when operator new fails, traced or not.
@pytest.mark.parametrize("allocator", [name for name in LINK_FLAGS if name != "mimalloc"])
def test_bad_alloc_is_caught(engine, allocator):
    report, result = trace(linked_with(allocator, "operators.cc"), "throw", engine=engine)
    process = only_process(report)
    assert result.stdout == "caught 50\n"
    assert (marked(process), process["totals"]["failed"]) == (50, 50)


@needs_root
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_an_asan_build_passes_its_leak_check(compiler):
    report, _ = trace(program("lives.c", "-fsanitize=address", compiler=compiler), "threads", 10)
    process = report["processes"][0]
    assert (process["allocator"], marked(process)) == ("sanitizer", 100)


def test_a_seccomp_filter_that_kills_by_default(engine):
    assert marked(only_process(trace(program("lives.c"), "seccomp", engine=engine)[0])) == 100


def test_an_inherited_seccomp_filter_kills_no_later_program(engine):
    _, result = trace(program("forbidding.c"), "env", "echo", "alive", engine=engine)
    assert result.stdout == "alive\n"


def test_gdb_works(engine):
    _, result = trace("gdb", "-nx", "-batch", "-ex", "break main", "-ex", "run", "-ex", "continue",
                      "--args", program("lives.c"), "keep", 1, engine=engine,
                      flags=("--stacks", "none"))
    assert "Breakpoint 1, main" in result.stdout and "exited normally" in result.stdout


def test_strace_works(engine):
    _, result = trace("strace", "-f", "-e", "trace=exit_group", program("lives.c"), "fork",
                      engine=engine)
    assert result.stderr.count("exit_group(0)") == 2


EMULATORS = ["valgrind -q --tool=none", "qemu-x86_64"]


def emulator_between_two_programs(emulator):
    lives = program("lives.c")
    return f"{lives} keep 100; {emulator} {lives} keep 1; echo $?; {lives} keep 200"


def assert_only_the_emulator_is_untraced(report):
    assert report["losses"] == {"untraced": 1}
    [reason] = filter(None, (process["untraced_reason"] for process in report["processes"]))
    assert "emulator" in reason
    assert [marked(process) for process in report["processes"]
            if process["name"] == "lives"] == [100, 200]


@needs_root
@pytest.mark.parametrize("emulator", EMULATORS)
def test_an_emulator_finds_no_breakpoints_in_the_code_that_it_runs(emulator):
    assert trace("sh", "-c", f"exec {emulator} /bin/echo ran")[1].stdout == "ran\n"
    report, result = trace("sh", "-c", emulator_between_two_programs(emulator))
    assert result.stdout == "0\n"
    assert_only_the_emulator_is_untraced(report)


@needs_root
@pytest.mark.parametrize("emulator", EMULATORS)
def test_an_attach_to_an_emulator_is_refused(spawn, emulator):
    server = Server(spawn, *emulator.split())
    assert "emulator" in heaptap("attach", server.pid, status=1).stderr
    assert server.do("keep")


@needs_root
def test_killing_run_leaves_its_targets_at_full_speed(spawn):
    server = server_under_run(spawn)
    worker = server.do("worker")
    assert takes_traps(server.pid) and takes_traps(worker)
    server.do("spin")
    server.process.kill()
    server.process.wait()
    wait_until(lambda: not takes_traps(server.pid) and not takes_traps(worker))
    assert server.do("keep") == server.pid
    server.process.stdin.close()


@needs_root
def test_killing_attach_leaves_its_target_at_full_speed(spawn):
    server = Server(spawn)
    tracer = attach(spawn, server.pid)
    assert takes_traps(server.pid)
    server.do("spin")
    tracer.kill()
    wait_until(lambda: not takes_traps(server.pid))
    assert server.do("keep") == server.pid


@needs_root
def test_other_processes_and_untraced_children_take_no_traps(spawn):
    server, older = Server(spawn), Server(spawn)
    tracer = attach(spawn, server.pid, "--no-children")
    younger, worker = Server(spawn), server.do("worker")
    server.do("keep")
    assert takes_traps(server.pid)
    assert not any(takes_traps(pid) for pid in (older.pid, younger.pid, worker))
    assert all_marked(finish(tracer)) == [100]

"""The search for lost blocks that ends a trace, and the leak gate that rests on it."""

import itertools
import pathlib
import re
import subprocess
import time

import pytest

from harness import ENGINES, PROGRAMS, attach, execute, heaptap, needs_root, program, report, trace
from root_places import needs_registers
from sites import total, under
from tracing import finish, linked_with, only_process

LOST_BYTES, LARGE_BYTES = 120, 4 << 20  # as in programs/losing.c


def lost(process):
    return process["totals"]["lost_blocks"], process["totals"]["lost_bytes"]


def gate(*flags, status):
    return heaptap("check", "trace.heap", "--max", "lost_bytes=0", *flags, status=status)


def test_lost_sites_lead_the_report_and_fail_the_gate(engine):
    document, run = trace(program("losing.c"), "mixed", engine=engine)
    process = only_process(document)
    assert lost(process) == (1003, 1002 * LOST_BYTES + LARGE_BYTES)
    assert total(under(process, "lose_cycle"), "lost_blocks") == 2
    assert total(under(process, "keep"), "lost_blocks") == 0
    assert total(process["sites"], "unsure_blocks") == 0
    findings, first_section = re.split(r"\n\n(?=[A-Z]{4})", run.stderr)[:2]
    assert re.search(r"\n  Lost: 4.1 MiB in 1,003 blocks .* from lose_large", findings)
    assert first_section.startswith("LOST") and "lose_large losing.c" in first_section

    assert "lose_large" in gate(status=1).stdout
    pathlib.Path("some.supp").write_text("leak:lose_large\nleak:lose_list\n")
    assert "lost_bytes is 240" in gate("--suppressions", "some.supp", status=1).stdout
    pathlib.Path("all.supp").write_text("leak:lose_\n")
    gate("--suppressions", "all.supp", status=0)


@pytest.mark.parametrize("scene, blocks", [("none", 0), ("local", 0), ("one", 1)])
def test_live_blocks_pass_the_gate_and_one_lost_block_does_not(engine, scene, blocks):
    document, run = trace(program("losing.c"), scene, engine=engine)
    assert lost(only_process(document)) == (blocks, blocks * LOST_BYTES)
    assert ("Nothing is lost" in run.stderr) == (not blocks)
    gate(status=blocks)


@pytest.mark.parametrize("engine, allocator", [
    *itertools.product(ENGINES, ["jemalloc", "tcmalloc", "mimalloc", "unknown"]), ("bpf", "musl")],
    indirect=["engine"])
def test_any_allocator(engine, allocator):
    if allocator == "musl":
        path = program("losing.c", compiler="musl-gcc")
    elif allocator == "unknown":
        path = program("losing.c", "-Wl,--no-as-needed", "-ltbbmalloc_proxy")
    else:
        path = linked_with(allocator, "losing.c")
    process = only_process(trace(path, "mixed", engine=engine)[0])
    assert total(under(process, "keep"), "lost_blocks") == 0
    assert total(under(process, "mixed"), "lost_blocks") >= 0.97 * 1003


@needs_registers
def test_threads_that_outlive_main_keep_their_blocks(engine):
    process = only_process(trace(program("losing.c"), "threads", engine=engine)[0])
    assert total(under(process, "hold_in_register"), "live_blocks") == 15
    assert lost(process) == (100, 100 * LOST_BYTES)


def test_each_process_answers_for_its_own_blocks(engine):
    document, _ = trace(program("losing.c"), "children", engine=engine)
    assert [process["totals"]["lost_blocks"] for process in document["processes"]
            if process["ending"] != "exec"] == [7, 20, 0]
    assert "lost_bytes is 3,240" in gate(status=1).stdout


def test_a_tagged_pointer_is_no_leak_and_no_pass(engine):
    document, run = trace(program("losing.c"), "tagged", engine=engine)
    process = only_process(document)
    assert lost(process) == (0, 0) and total(process["sites"], "unsure_blocks")
    assert "cannot be told" in run.stderr and "Nothing is lost" not in run.stderr
    assert "tagged" in gate(status=2).stderr
    pathlib.Path("known.supp").write_text("leak:tagged\n")
    gate("--suppressions", "known.supp", status=0)


def test_a_runtime_that_hides_pointers_gets_no_false_leak():
    document, _ = trace("node", "-e", "global.kept = Buffer.alloc(1e6)", engine="preload")
    assert lost(document["processes"][0]) == (0, 0)


@pytest.mark.parametrize("flags, cause", [(("--no-leak-check",), "not searched"),
                                          (("--stacks", "none"), "trace with stacks")])
def test_what_was_not_measured_is_null(engine, flags, cause):
    document, _ = trace(program("losing.c"), "one", engine=engine, flags=flags)
    assert lost(only_process(document)) == (None, None)
    assert cause in gate(status=2).stderr


@needs_root
@needs_registers
def test_attach_tells_lost_from_held_among_busy_threads(spawn):
    server = spawn(program("losing.c"), "serve")
    server.stdout.readline()
    tracer = attach(spawn, server.pid, "--max-overhead", "none")
    for _ in range(5):
        print(file=server.stdin, flush=True)
        server.stdout.readline()
        time.sleep(0.45)  # holders are named only in a trace that is long enough to show growth
    process = only_process(finish(tracer))
    assert 245 <= total(under(process, "lose_list"), "lost_blocks") == lost(process)[0] <= 250
    assert [site["holder"] for site in under(process, "cache_one")] == ["kept_list"]
    assert process["scan"]["lost_blocks"] > 250
    assert f"heaptap scan {server.pid}" in heaptap("report", "trace.heap").stdout
    assert server.poll() is None


def test_debian_programs_agree_with_valgrind():
    def lost_bytes(command, at_most):
        heaptap("run", "-q", "--engine", "preload", "-o", "trace.heap", "--", *command,
                stdin=subprocess.DEVNULL)
        amount = lost(report("trace.heap")["processes"][0])[1]
        assert amount <= at_most, command
        return amount

    source = PROGRAMS / "losing.c"
    execute("gcc", "-D_GNU_SOURCE", "-O2", "-g", "-S", source, "-o", "a.s")
    execute("as", "a.s", "-o", "a.o")
    commands = [("as", "a.s", "-o", "b.o"), ("ld", "-r", "a.o", "-o", "c.o"), ("sort", source),
                ("perl", "-e", "print"), ("tar", "cf", "a.tar", "a.s"), ("gcc", "-###", source),
                ("expr", "1", "+", "2"), ("tr", "a", "b"), ("date", "-d", "tomorrow"),
                ("tsort", "/dev/null"), ("sed", "s/a/b/", source), ("ls", "-l")]
    leaking = 0
    for command in commands:
        summary = execute("valgrind", "--run-libc-freeres=no", "--run-cxx-freeres=no", *command,
                          stdin=subprocess.DEVNULL).stderr
        expected = sum(int(amount.replace(",", "")) for amount in
                       re.findall(r"(?:definitely|indirectly) lost: ([\d,]+)", summary))
        # In one run of 15, a stale pointer in bytes that perl never wrote keeps 10 KiB held.
        assert any(lost_bytes(command, expected) >= 0.9 * expected for _ in range(5)), command
        leaking += expected > 0
    assert leaking >= 8

"""A traced call leaves its thread as the allocator would, and the thread's stack readable."""

import re
import subprocess

import pytest

from harness import BUILD, attach, execute, needs_root, program, report, trace


def thread_state():
    return program("thread_state.c", "-lm")


@pytest.mark.parametrize("flags", [(), ("--sample", "64K")], ids=["exact", "sampled"])
def test_errno_floating_point_state_and_signal_mask_stay(engine, flags):
    profile, _ = trace(thread_state(), "check", engine=engine, flags=flags)
    # A sampled figure has a standard error of 2.5 MB.
    assert profile["processes"][0]["totals"]["allocated_bytes"] == pytest.approx(90e6, rel=0.15)


def test_the_preloaded_library_uses_only_general_registers():
    """The compiler's flag does not bind assembly, or what the linker takes from libgcc."""
    listing = execute("objdump", "-d", "--no-show-raw-insn", "--no-addresses",
                      BUILD / "obj" / "preload.so").stdout
    code = re.sub(r"<.*>|//.*", "", listing)
    assert "\tret" in code
    assert not re.findall(r"%[xyz]?mm\d|%st|mxcsr|\tf[a-z]+\b|[\t {][bhsdqvz]\d\d?\b|\bfp[cs]r",
                          code)


@pytest.mark.parametrize("flags", [(), ("--sample", "4K")], ids=["exact", "sampled"])
def test_a_program_that_profiles_itself_keeps_its_stacks_when_preloaded(flags):
    assert trace(thread_state(), "profile", engine="preload", flags=flags)[1].stdout == "0\n"


def tells_of_cut_stacks(profile):
    return any("cut short any stack" in notice for notice in profile["notices"])


@needs_root
def test_run_tells_exactly_when_it_cuts_a_profilers_stacks():
    """Some kernels get no return probes."""
    profile, result = trace(thread_state(), "profile")
    assert tells_of_cut_stacks(profile) == (int(result.stdout) > 0)
    assert not tells_of_cut_stacks(trace(thread_state(), "check")[0])


@needs_root
@pytest.mark.alone  # the return probes of another tracer can fire here while they come or go
def test_a_service_that_profiles_itself_keeps_its_stacks_under_attach(spawn):
    service = spawn(thread_state(), "profile", "wait", stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE)
    assert service.stdout.readline() == "ready\n"
    tracer = attach(spawn, service.pid)
    assert service.communicate("\n", timeout=60)[0] == "0\n"
    tracer.communicate(timeout=60)
    profile = report("trace.heap")
    assert profile["processes"][0]["totals"]["allocations"] > 0 and profile["losses"] == {}
    assert not tells_of_cut_stacks(profile)

"""A traced call leaves its thread as the allocator would, and the thread's stack readable."""

import re

import pytest

from harness import BUILD, execute, program, trace


def thread_state():
    return program("thread_state.c", "-lm")


@pytest.mark.parametrize("flags", [(), ("--sample", "64K")], ids=["exact", "sampled"])
def test_errno_floating_point_state_and_signal_mask_stay(engine, flags):
    report, _ = trace(thread_state(), "check", engine=engine, flags=flags)
    # A sampled figure has a standard error of 2.5 MB.
    assert report["processes"][0]["totals"]["allocated_bytes"] == pytest.approx(90e6, rel=0.15)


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

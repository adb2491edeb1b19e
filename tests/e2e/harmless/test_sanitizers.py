"""A sanitizer reaches the same verdict on a program, traced or not."""

import functools
import os
import pathlib
import re

import pytest

from harness import execute, heaptap, program, trace

BYTES = 3 << 20
BUILDS = {
    "gcc-asan": ("g++", "-fsanitize=address"),
    "gcc-lsan": ("g++", "-fsanitize=leak"),
    "clang-asan": ("clang++", "-fsanitize=address"),
    "clang-lsan": ("clang++", "-fsanitize=leak"),
    "clang-shared-asan": ("clang++", "-fsanitize=address", "-shared-libsan"),
}
BUILT_IN = {"clang-asan", "clang-lsan"}


@functools.cache
def sanitized(build):
    compiler, *flags = BUILDS[build]
    runtimes = execute("clang", "-print-runtime-dir").stdout.strip()
    return program("sanitized.cc", *flags, f"-Wl,-rpath,{runtimes}", compiler=compiler)


@pytest.fixture(params=BUILDS)
def build(request):
    return request.param


def verdict(result):
    """The leaks, each with the files and offsets of its stack."""
    return sorted(re.findall(r"leak of .*|#\d+(?= )|\(/\S+\+0x\w+\)", result.stderr))


def compare(engine, build, case, status, options="symbolize=0", flags=()):
    """Returns the traced process, or None for one that the engine must list as untraced."""
    settings = {"env": {**os.environ, "LSAN_OPTIONS": options}, "status": status}
    command = ["setarch", "-R", sanitized(build), case]
    untraced = execute(*command, **settings)
    report, traced = trace(*command, engine=engine, flags=["--quiet", *flags], **settings)
    if build != "gcc-lsan" or case != "grow":  # its realloc shows a frame of the preloaded library
        assert verdict(traced) == verdict(untraced)
    if engine == "preload" and build in BUILT_IN:
        assert not report["complete"] and report["processes"][-1]["totals"]["allocations"] is None
        assert "malloc of its own" in report["processes"][-1]["untraced_reason"]
        return None
    return next(each for each in report["processes"] if each["allocator"] == "sanitizer")


def leak_status(build):
    return 23 if "lsan" in build else 1


@pytest.mark.parametrize("flags", [(), ("--sample", "64K")], ids=["exact", "sampled"])
def test_leaks_are_found_with_the_same_stacks(engine, build, flags):
    process = compare(engine, build, "leak", leak_status(build), flags=flags)
    if process:
        ours = [site for site in process["sites"] if site["frames"][0]["function"] == "known"]
        assert sum(site["live_bytes"] for site in ours) == 7 * BYTES
        assert process["totals"]["failed"] == 0


@pytest.mark.parametrize("case", ["leak", "grow"])
def test_suppressions_still_match(engine, build, case):
    pathlib.Path("rules").write_text("leak:known\n")
    process = compare(engine, build, case, 0, "suppressions=rules")
    assert not process or process["totals"]["unmatched_frees"] == 0


def test_what_the_loader_allocates_is_no_leak(engine, build):
    library = program("sanitized.cc", "-DLIBRARY", "-shared", "-fPIC")
    compare(engine, build, library, 0)


@pytest.mark.parametrize("built_in", sorted(BUILT_IN))
def test_preload_refuses_a_built_in_sanitizer_before_the_program_runs(built_in):
    command = [sanitized(built_in), "leak"]
    stderr = heaptap("run", "--engine", "preload", "--", *command, status=125).stderr
    assert "malloc of its own" in stderr and "LeakSanitizer" not in stderr


def test_failures_are_counted(engine):
    totals = compare(engine, "gcc-asan", "fail", 0, "allocator_may_return_null=1")["totals"]
    assert (totals["failed"], totals["unmatched_frees"]) == (3, 0)
    assert totals["live_bytes"] < BYTES


def test_an_overflow_is_still_fatal(engine):
    options = {"engine": engine, "status": 1}
    assert "reallocarray-overflow" in trace(sanitized("gcc-asan"), "overflow", **options)[1].stderr

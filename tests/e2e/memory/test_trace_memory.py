"""What run and attach say about RSS, direct mappings, pinned pages and lock waits."""

import collections
import ctypes.util
import json
import os
import signal
import subprocess

import pytest

from harness import attach, needs_root, program, report, trace
from heaps import MIB, Target, checked, shapes_program, with_other_glibc


def last_process(*command, **options):
    document, result = trace(*command, **options)
    return document["processes"][-1], result


def functions(site):
    return [frame["function"] for frame in site["frames"]]


def test_run_reads_the_memory_before_it_is_gone(engine):
    process, result = last_process(shapes_program(), 8, "keep_last", 16, "direct", engine=engine,
                                   input="m")
    memory = checked(process["memory"])
    assert memory["mallinfo"] == json.loads(result.stdout)["mallinfo"]
    assert memory["heap_free_parts"]["trimmable"] == pytest.approx(8.3 * MIB, rel=0.02)
    assert memory["ledger"]["anonymous"] == pytest.approx(16 * MIB, rel=0.05)
    assert process["timeline"][-1]["ledger"] == memory["ledger"]
    assert "malloc_trim(0) would return" in result.stderr
    assert "before the end" not in result.stderr
    assert (0 < memory["tracer_bytes"] <= memory["ledger"]["shared"]) == (engine == "preload")


def test_the_timeline_gets_readings_that_add_up():
    """The preload engine does not hear of a SIGKILL in time for a last reading."""
    process, result = last_process("perl", "-e", "select undef, undef, undef, 1.5; kill 9, $$",
                                   engine="preload", status=128 + signal.SIGKILL)
    assert process["memory"]["seconds"] < process["timeline"][-1]["seconds"]
    assert not process["memory"]["exact"]
    assert "before the end" in result.stderr
    read = [sample for sample in process["timeline"] if sample["ledger"]["files"] is not None]
    assert len(read) > 1
    for sample in read:
        assert sum(part or 0 for part in sample["ledger"].values()) == sample["rss_bytes"]


@needs_root
def test_attach_ends_with_a_reading(spawn):
    """The target is idle, so no call shows that glibc's malloc is the one in use."""
    target = Target(spawn, "16 mixed 2 arenas", LD_PRELOAD="libc.so.6 libjemalloc.so.2")
    tracer = attach(spawn, target.pid)
    tracer.send_signal(signal.SIGINT)
    tracer.communicate(timeout=60)
    assert checked(report("trace.heap")["processes"][0]["memory"])["mallinfo"] == target.mallinfo


def test_the_site_that_pins_pages_is_named(engine):
    process, result = last_process(shapes_program(), 8, "keep_one_in_16", 1, "live",
                                   engine=engine, stdin=subprocess.DEVNULL)
    pinning, *others = sorted(process["sites"], key=lambda site: -site["pinned_bytes"])
    assert "make_pin" in functions(pinning)
    assert pinning["pinned_bytes"] == pytest.approx(6.76 * MIB, rel=0.03)
    assert sum(site["pinned_bytes"] for site in others) < MIB / 16
    assert "PINNING" in result.stderr


@pytest.mark.parametrize("library", ["jemalloc", "tcmalloc_minimal", "mimalloc"])
def test_run_ends_with_a_reading_of_a_slab_allocator(engine, library):
    process, _ = last_process("env", f"LD_PRELOAD={ctypes.util.find_library(library)}",
                              shapes_program(), 8, "keep_one_in_16", 64, "direct", engine=engine,
                              stdin=subprocess.DEVNULL)
    memory = checked(process["memory"])
    assert MIB / 2 < memory["mallinfo"]["uordblks"] < 0.7 * MIB
    assert 7.5 * MIB < memory["ledger"]["heap_free"] < 9 * MIB
    assert max(site["pinned_bytes"] for site in process["sites"]) > 7 * MIB
    assert process["lock_waits"]["waits"] == (0 if engine == "bpf" and library != "mimalloc"
                                              else None)
    mapped = sum(site["mapped_bytes"] for site in process["map_sites"])
    assert mapped // MIB == 256 + 64  # the program's index of blocks, and `direct`


@needs_root
def test_run_fills_the_ledger_of_musl():
    process, _ = last_process(program("heap_shapes.c", compiler="musl-gcc"), 8, "keep_one_in_16",
                              stdin=subprocess.DEVNULL)
    memory = checked(process["memory"])
    assert memory["mallinfo"]["uordblks"] == pytest.approx(0.6 * MIB, rel=0.01)
    assert memory["ledger"]["heap_free"] == pytest.approx(9.7 * MIB, rel=0.02)
    assert max(site["pinned_bytes"] for site in process["sites"]) > 7 * MIB


def test_an_allocator_whose_mappings_are_unseen_gets_no_split(engine):
    allocator = program("bump_allocator.c", "-shared", "-fPIC")
    process, _ = last_process("env", f"LD_PRELOAD={allocator}", shapes_program(), 1, "live",
                              engine=engine, stdin=subprocess.DEVNULL)
    assert checked(process["memory"])["heap_obstacle"] == "allocator"


@needs_root
def test_a_sample_of_the_blocks_splits_no_heap():
    process, _ = last_process("env", f"LD_PRELOAD={ctypes.util.find_library('tbbmalloc_proxy')}",
                              shapes_program(), 4, "live", flags=["--sample", "64K"],
                              stdin=subprocess.DEVNULL)
    memory = checked(process["memory"])
    assert memory["ledger"]["heap_in_use"] is None
    assert memory["heap_resident_bytes"] > 4 * MIB
    assert {site["pinned_bytes"] for site in process["sites"]} == {None}


@needs_root
def test_direct_mappings_are_kept_apart_from_the_allocators():
    process, _ = last_process(program("memory_calls.c"))
    mapped, live = collections.Counter(), collections.Counter()
    for site in process["map_sites"]:
        mapped[functions(site)[0]] += site["mapped_bytes"] / MIB
        live[functions(site)[0]] += site["live_bytes"] / MIB
    assert mapped == {"reserve_and_release": 80, "punch_hole": 8, "remap": 7, "move_break": 3}
    assert live == {"reserve_and_release": 0, "punch_hole": 5, "remap": 6, "move_break": 2}
    assert process["given_back_bytes"] == pytest.approx(48 * MIB, rel=0.01)
    assert process["lock_waits"]["waits"] == 0  # it has one thread


def test_a_program_can_hand_over_its_mallinfo(engine):
    memory = last_process(program("memory_calls.c"), engine=engine)[0]["memory"]
    assert memory["mallinfo"] == {"arena": 1000, "uordblks": 600, "fordblks": 400, "hblkhd": 50}
    assert memory["mallinfo_from_program"]


@needs_root
@pytest.mark.parametrize("library", ["c", "jemalloc"])
def test_lock_waits_have_threads_sites_and_lengths(library):
    document, _ = trace(program("memory_calls.c"), "contend",
                        env={**os.environ, "LD_PRELOAD": ctypes.util.find_library(library)})
    waits = document["processes"][0]["lock_waits"]
    assert waits["waits"] > 0
    assert sum(row["count"] for row in waits["lengths_ns"]) == waits["waits"]
    assert sum(site["waits"] for site in waits["sites"]) == waits["waits"]
    assert len({site["tid"] for site in waits["sites"] if functions(site)[0] == "contend"}) > 1


@pytest.mark.parametrize("flags", [
    (), ("-static",), ("-Wl,--no-as-needed", "-ljemalloc"), ("-l:libjemalloc_pic.a", "-lm"),
    ("-l:libtcmalloc_minimal.a", "-lstdc++", "-lm"), None,
], ids=["glibc", "static glibc", "jemalloc", "built-in jemalloc", "built-in tcmalloc",
        "glibc 2.41"])
@needs_root
def test_what_a_first_free_maps_is_not_the_programs(flags):
    process, _ = last_process(with_other_glibc("first_free.c", "2.41") if flags is None
                              else program("first_free.c", *flags))
    assert len(process["map_sites"]) == 1
    assert any("pthread_create" in name for name in functions(process["map_sites"][0]))


@pytest.mark.parametrize("engine, ending", [
    pytest.param("bpf", "exit", marks=needs_root), ("preload", "exit"), ("preload", "exec")])
def test_a_long_last_reading_holds_up_no_other_process(engine, ending):
    document, result = trace(program("slow_to_read.c"), ending, engine=engine,
                             flags=["--stacks", "none"])
    assert int(result.stdout) >= 3
    memory = checked(document["processes"][1]["memory"])
    assert memory["exact"] and memory["mallinfo"]["fordblks"] == pytest.approx(287 * MIB, rel=0.02)

"""A scan stays under --max-memory, and never fills a cgroup that it shares with its target."""

import pytest

from harness import HEAPTAP, execute, needs_root, program, report
from heaps import MIB


def start_list(spawn, mib, *launcher):
    target = spawn(*launcher, program("long_list.c"), mib)
    assert target.stdout.readline() == "ready\n"
    return target


@needs_root
@pytest.mark.parametrize("limit_mib, status", [(16, 1), (40, 1), (120, 0)])
def test_a_scan_stays_under_its_limit_or_refuses(spawn, limit_mib, status):
    target = start_list(spawn, 256)
    result = execute("/usr/bin/time", "-f", "%M", HEAPTAP, "scan", target.pid, "--max-memory",
                     f"{limit_mib}M", status=status)
    *errors, peak_kib = result.stderr.splitlines()
    program_and_libraries = 24 * MIB
    assert 1024 * int(peak_kib) < limit_mib * MIB + program_and_libraries
    assert ("raise --max-memory" in "".join(errors)) == bool(status)


@needs_root
@pytest.mark.alone  # the search gives way to all other work, and has ten seconds
def test_the_readings_and_the_search_of_a_trace_stay_under_the_limit(spawn):
    """To search this heap takes over 300 MiB."""
    target = start_list(spawn, 1024)
    result = execute("/usr/bin/time", "-f", "%M", HEAPTAP, "attach", target.pid, "--duration", "2s",
                     "--max-memory", "64M", "-o", "trace.heap")
    tables, one_reading, program_and_libraries = 64 * MIB, 64 * MIB, 24 * MIB
    assert 1024 * int(result.stderr.split()[-1]) < tables + one_reading + program_and_libraries
    [process] = report("trace.heap")["processes"]
    assert process["totals"]["lost_bytes"] is None
    assert process["memory"]["ledger"]["heap_in_use"] > 1000 * MIB
    assert "than --max-memory allows" in result.stdout


@needs_root
@pytest.mark.parametrize("flags", [[], ["--max-memory", "1G"]], ids=str)
@pytest.mark.parametrize("heap_mib, status", [(64, 0), (160, 1), (190, 1)])
def test_a_scan_never_fills_its_targets_cgroup(cgroup_of_200_mib, spawn, heap_mib, status, flags):
    inside = ["sh", "-c", 'echo $$ > "$0"; exec "$@"', cgroup_of_200_mib]
    target = start_list(spawn, heap_mib, *inside)
    result = execute(*inside, HEAPTAP, "scan", target.pid, *flags, status=status)
    assert ("outside the target's container" in result.stderr) == bool(status)
    assert target.poll() is None

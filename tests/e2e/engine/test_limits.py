"""Large targets, and the cap on memory."""

import pytest

from harness import heaptap, needs_root, program, trace
from tracing import all_marked, marked, only_process

pytestmark = needs_root
MIB = 1 << 20


@pytest.mark.timeout(500)
def test_ten_million_live_blocks():
    blocks = 10_000_000
    report, _ = trace(program("lives.c"), "keep", blocks, timeout=400)
    assert only_process(report)["totals"]["live_blocks"] == blocks
    assert report["kernel_map_bytes"] <= 160 * blocks


def test_a_small_target_takes_little_kernel_memory():
    report, _ = trace(program("lives.c"), "keep", 1000, flags=("--stacks", "none"))
    assert report["kernel_map_bytes"] < 32 * MIB


@pytest.mark.timeout(500)
def test_children_that_never_free_do_not_fill_the_table():
    # Together their million blocks are several times what the cap holds.
    report, _ = trace(program("lives.c"), "children", 2000, timeout=400,
                      flags=("--stacks", "none", "--max-memory", "24M"))
    assert report["complete"], report["losses"]
    assert all_marked(report) == [0] + [500] * 2000


def test_past_the_memory_cap_the_report_says_so():
    report, result = trace(program("lives.c"), "keep", 1_000_000,
                           flags=("--stacks", "none", "--max-memory", "24M"))
    assert not report["complete"] and report["losses"]["table_full"] > 0
    assert report["kernel_map_bytes"] <= 24 * MIB
    assert marked(report["processes"][0]) == 1_000_000
    assert "--max-memory" in result.stderr


def test_a_cap_that_is_too_small_is_refused():
    assert "--max-memory" in heaptap("run", "--max-memory", "1K", "--", "true", status=125).stderr

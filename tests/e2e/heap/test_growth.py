"""The growth verdict on real traces. tests/unit/growth_shapes.c has many more shapes."""

import concurrent.futures
import re

import pytest

from harness import attach, heaptap, needs_root, program, report, trace
from sites import functions, total, under
from tracing import finish, only_process

pytestmark = needs_root

TICKS_PER_MINUTE = 3000


def per_tick(size):
    return pytest.approx(size * TICKS_PER_MINUTE, rel=0.25)


def traced(spawn, way, shape):
    """Saves SHAPE.heap, and returns its process."""
    command, profile = (program("growth_shapes.c"), shape), f"{shape}.heap"
    if way in ("bpf", "preload"):
        return only_process(trace(*command, engine=way, profile=profile, input="")[0])
    target = spawn(*command)
    assert target.stdout.readline() == "ready\n"
    tracer = attach(spawn, target.pid, *["--inject"] * (way == "inject"), profile=profile)
    print(file=target.stdin, flush=True)
    assert target.stdout.readline() == "done\n"
    return only_process(finish(tracer, profile))


def growing(sites):
    return {functions(site)[0] for site in sites if site["trend"] == "growing"}


@pytest.mark.alone
@pytest.mark.parametrize("way", ["bpf", "preload", "attach", "inject"])
def test_each_way_of_tracing_gives_the_same_verdicts(spawn, way):
    shapes = ["leaks", "harmless", "fills"] + ["tidy"] * (way in ("bpf", "preload"))
    with concurrent.futures.ThreadPoolExecutor() as pool:
        leaks, harmless, fills, *tidy = pool.map(lambda shape: traced(spawn, way, shape), shapes)

    assert growing(leaks["sites"]) == {"beside_teeth", "spread"}
    assert total(under(leaks, "beside_teeth"), "growth_bytes_per_minute") == per_tick(5000)
    assert total(under(leaks, "spread"), "growth_bytes_per_minute") == per_tick(900)
    assert leaks["net_growth_bytes_per_minute"] == per_tick(5900)
    assert len(re.findall(r"Growing: spread\b", heaptap("report", "leaks.heap").stdout)) == 1
    if way != "inject":
        assert growing(leaks["map_sites"]) == {"maps"}
        assert leaks["growth"]["bytes_per_minute"] == per_tick(5900 + 65536)

    assert harmless["growth"]["trend"] != "growing" and not growing(harmless["sites"])
    assert under(harmless, "update")[0]["trend"] == "turnover"

    assert fills["growth"]["filling_bytes_per_minute"] == per_tick(65536)
    assert growing(fills["sites"]) == ({"reserve"} if way in ("bpf", "preload") else set())

    for process in tidy:
        assert process["growth"]["freed_at_exit"] and growing(process["sites"]) == {"beside_teeth"}
        assert process["net_growth_bytes_per_minute"] == per_tick(5000)


@pytest.mark.alone
def test_the_search_at_exit_is_not_taken_for_the_end_of_a_leak():
    heaptap("run", "--engine", "preload", "--sample", "64K", "-o", "swells.heap", "--",
            program("growth_shapes.c"), "swells", input="")
    process = only_process(report("swells.heap"))
    assert process["scan"]["lost_bytes"] == 0
    assert process["growth"]["bytes_per_minute"] == per_tick(100000 * 24)

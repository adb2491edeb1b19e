"""Both engines give the same report of a program with a fork, threads and regions.

Its trends need an even pace over three seconds, and so a quiet machine.
"""

import concurrent.futures

import pytest

import harness
from harness import program, trace

pytestmark = pytest.mark.skipif(not harness.IS_ROOT, reason="the BPF engine needs root")

ENTRIES = 6000  # as in programs/two_engines.c
LEAKED_BYTES = 200 * 100000
TRENDS = {"replace_entry": "turnover", "leak": "growing"}


def under_both_engines(*flags):
    path = program("two_engines.c")

    def processes(engine):
        document, _ = trace(path, engine=engine, flags=flags, profile=f"{engine}.heap")
        assert document["complete"], document["losses"]
        return document["processes"]

    with concurrent.futures.ThreadPoolExecutor() as pool:
        return list(pool.map(processes, ("bpf", "preload")))


def without(record, *keys):
    return {key: value for key, value in record.items() if key not in keys}


def functions(site):
    return [frame["function"] or "" for frame in site["frames"]]


def repeatable_figures(process):
    """All but ids, times, the peak, and what a stale pointer on a stack may hide."""
    counts = ("allocations", "allocated_bytes", "live_blocks", "live_bytes", "temporary", "sizes")
    return {
        "totals": without(process["totals"], "peak_bytes", "lost_blocks", "lost_bytes"),
        **{key: process[key] for key in ("origin", "histograms", "regions", "unmatched_bytes",
                                         "net_growth_bytes")},
        "threads": sorted(repr(without(thread, "tid")) for thread in process["threads"]),
        "sites": sorted(repr([functions(site), *(site[key] for key in counts)])
                        for site in process["sites"]),
        "region_sites": sorted(map(repr, process["region_sites"])),
    }


def trends(process):
    return {functions(site)[0]: site["trend"] for site in process["sites"]
            if functions(site)[0] in TRENDS}


@pytest.mark.alone
def test_exact_figures_are_equal():
    bpf, preload = under_both_engines()
    assert list(map(repeatable_figures, preload)) == list(map(repeatable_figures, bpf))
    assert preload[1]["totals"]["unmatched_frees"] == ENTRIES
    for child in bpf[1], preload[1]:
        assert 0.97 * LEAKED_BYTES <= child["totals"]["lost_bytes"] <= LEAKED_BYTES
    assert preload[1]["net_growth_bytes"] == pytest.approx(LEAKED_BYTES, rel=0.001)
    assert trends(preload[1]) == trends(bpf[1]) == TRENDS


@pytest.mark.alone
def test_sampled_figures_are_close():
    """Each tolerance is more than five standard errors."""
    bpf, preload = under_both_engines("--sample", "4K")
    for exact, estimated in zip(bpf, preload, strict=True):
        for key in ("allocations", "allocated_bytes", "live_bytes"):
            assert estimated["totals"][key] == pytest.approx(exact["totals"][key], rel=0.1)
        for region, estimate in zip(exact["regions"], estimated["regions"], strict=True):
            assert (estimate["name"], estimate["passes"]) == (region["name"], region["passes"])
            assert estimate["allocated_bytes"]["sum"] == pytest.approx(
                region["allocated_bytes"]["sum"], rel=0.1)
    for _, child in (bpf, preload):
        assert child["totals"]["unmatched_frees"] == pytest.approx(ENTRIES, rel=0.1)
        assert child["net_growth_bytes"] == pytest.approx(LEAKED_BYTES, rel=0.1)
        assert trends(child)["leak"] == "growing" != trends(child)["replace_entry"]

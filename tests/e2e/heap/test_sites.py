"""The figures of call sites: exact, sampled, under overload, and over time."""

import collections
import json
import pathlib
import signal

import pytest

from harness import attach, execute, heaptap, needs_root, program, report, trace
from sites import assert_sites_add_up, functions, of_size, total, under
from tracing import finish, linked_with, only_process

SHOP = ["holds_the_peak", "churns", "keeps", "fills_containers", "works"]


def shop(process, name):
    return under(process, f"shop::{name}")


def test_figures_match_dhat(engine):
    execute("valgrind", "--tool=dhat", "--dhat-out-file=dhat.json", "--num-callers=50",
            "--run-libc-freeres=no", "--run-cxx-freeres=no", program("call_sites.cc"))
    dhat = json.loads(pathlib.Path("dhat.json").read_text())
    [process] = trace(program("call_sites.cc"), engine=engine)[0]["processes"]

    for name in SHOP:
        points = [point for point in dhat["pps"]
                  if any(f"shop::{name}(" in dhat["ftbl"][frame] for frame in point["fs"])]
        for ours, theirs in [("allocations", "tbk"), ("allocated_bytes", "tb"),
                             ("live_blocks", "ebk"), ("live_bytes", "eb"), ("bytes_at_peak", "gb")]:
            assert total(shop(process, name), ours) == total(points, theirs), (name, ours)
    assert_sites_add_up(process)
    assert total(process["sites"], "bytes_at_peak") == process["totals"]["peak_bytes"]


def test_temporaries_histograms_and_threads(engine):
    [process] = trace(program("call_sites.cc"), engine=engine)[0]["processes"]
    [churn] = shop(process, "churns")

    assert functions(churn)[1:3] == ["shop::churns(int)", "main"]
    assert churn["temporary"] == total(churn["lifetimes_ns"], "count") == 50000
    assert churn["sizes"] == [{"from": 480, "count": 50000}]
    assert total(shop(process, "keeps"), "temporary") == 0
    [thread] = [thread for thread in process["threads"] if thread["name"] == "copier"]
    assert (thread["allocations"], thread["allocated_bytes"]) == (100, 1300)


def test_the_report_blames_callers_and_not_wrappers(engine):
    trace(program("call_sites.cc"), engine=engine)
    text = heaptap("report", "trace.heap").stdout
    assert all(f"shop::{name}" in text for name in ["holds_the_peak", "churns", "keeps"])
    assert "__gnu_cxx" not in text and "std::allocator" not in text and "leaked" not in text


def test_samples_estimate_the_sites(engine):
    document, _ = trace(program("call_sites.cc"), engine=engine, flags=["--sample", "8K"])
    [process] = document["processes"]

    assert document["estimated"]
    # Each margin is six standard deviations.
    assert total(shop(process, "churns"), "allocations") == pytest.approx(50000, rel=0.11)
    assert total(shop(process, "keeps"), "live_bytes") == pytest.approx(5000000, rel=0.24)
    assert total(shop(process, "holds_the_peak"), "bytes_at_peak") == 30000000
    assert total(shop(process, "churns"), "samples") < 5000


def test_endless_stacks_stop_at_the_memory_cap(engine):
    document, result = trace(program("endless_stacks.c"), "14", engine=engine,
                             flags=["--max-memory", "8M"])
    [process] = document["processes"]
    [without_stack] = [site for site in process["sites"] if not site["frames"]]

    assert document["complete"] and "Raise --max-memory" in result.stderr
    assert 100 < len(process["sites"]) < 4000
    assert 0 < document["losses"]["stack_dropped"] <= without_stack["allocations"]
    assert all(site["stack_complete"] for site in process["sites"] if site["frames"])
    if engine == "preload":  # BPF's small ring may drop stacks too
        assert of_size(process, 777)["allocations"] == 2 ** 14
    assert_sites_add_up(process)


@needs_root
def test_overload_costs_only_stacks(spawn):
    churns = 1500000
    target = spawn(program("call_sites.cc"), churns)
    assert target.stdout.readline() == "paused\n"
    tracer = attach(spawn, target.pid)
    tracer.send_signal(signal.SIGSTOP)
    print(file=target.stdin, flush=True)
    assert target.stdout.readline() == "paused\n"
    tracer.send_signal(signal.SIGCONT)
    target.communicate("\n")
    tracer.communicate()

    document = report("trace.heap")
    [process] = document["processes"]
    [without_stack] = [site for site in process["sites"] if not site["frames"]]
    assert document["complete"] and document["losses"], document["losses"]
    assert process["totals"]["allocations"] in range(churns + 5000, churns + 10000)
    assert without_stack["allocations"] > churns / 2
    assert total(shop(process, "churns"), "live_blocks") == 0
    assert total(shop(process, "keeps"), "live_blocks") == 5000
    assert not any(site["growing"] for site in process["sites"])
    assert_sites_add_up(process)


@needs_root
def test_a_short_attach_without_stacks_has_the_net_growth_of_a_large_heap(spawn):
    server = spawn("/usr/bin/python3", "-uc", "import time\n"
                   "old = [b'x' * (600 + i % 2) for i in range(500_000)]; print(); input()\n"
                   "time.sleep(2); del old[:10_000]; new = [b'x' * i for i in [1000] * 10_000]\n"
                   "print(); input()")
    server.stdout.readline()
    tracer = attach(spawn, server.pid, "--stacks", "none")
    print(file=server.stdin, flush=True)
    server.stdout.readline()
    assert only_process(finish(tracer))["net_growth_bytes"] == pytest.approx(4_000_000, rel=0.1)


@needs_root
@pytest.mark.parametrize("allocator", ["glibc", "jemalloc"])
@pytest.mark.alone
def test_leaks_are_told_from_caches_after_an_attach(spawn, allocator):
    servers = {}
    for stacks in ["none", "all"]:
        server = spawn(linked_with(allocator, "growth_server.c"))
        assert server.stdout.readline() == "ready\n"
        servers[server] = attach(spawn, server.pid, "--stacks", stacks,
                                 profile=f"{stacks}.heap")
    for server in servers:
        print(file=server.stdin, flush=True)
    for server, tracer in servers.items():
        assert server.stdout.readline() == "done\n"
        tracer.send_signal(signal.SIGINT)
    for tracer in servers.values():
        tracer.communicate()

    [process] = report("all.heap")["processes"]
    rates = collections.Counter()
    for site in process["sites"]:
        if site["growing"]:
            rates[functions(site)[0]] += site["growth_bytes_per_minute"]
    assert rates == {"steady_leak": pytest.approx(600 * 6000, rel=0.25),
                     "stepwise_leak": pytest.approx(40000 * 60, rel=0.25)}
    assert total(under(process, "lru_cache"), "live_bytes") == 18000000

    grown = 500 * 600 + 100 * 2000 + 1000 * 100 + 10 * 300
    assert process["net_growth_bytes"] == pytest.approx(grown, rel=0.02)
    [totals_only] = report("none.heap")["processes"]
    if allocator == "glibc":
        assert totals_only["net_growth_bytes"] == pytest.approx(grown, rel=0.1)
    else:
        # Only readings of the heap tell it, and the first may come too late for so short a trace.
        assert totals_only["net_growth_bytes"] in (None, pytest.approx(grown, rel=0.25))
    assert totals_only["growth"]["trend"] != "level"

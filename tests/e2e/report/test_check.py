"""Budgets for CI."""

import pathlib
import re

import pytest

import profiles
from harness import heaptap, program, trace
from profiles import KILLED, Frame, process, save, site


def app(parsed=1000, **fields):
    return process(site("load main", 1024, 2000), site("parse main", 1024, parsed, live=0),
                   **{"memory": {"peak_rss_bytes": 2**23}, **fields})


def check(*arguments, status, profile=None):
    result = heaptap("check", profile or save("new.heap", app()), *arguments, status=status)
    assert status != 2 or result.stdout == ""
    return result.stdout + result.stderr


@pytest.mark.parametrize("name, figure", [
    ("allocations", 3000), ("allocated_bytes", 3072000), ("frees", 1000), ("freed_bytes", 1024000),
    ("live_blocks", 2000), ("live_bytes", 2048000), ("peak_bytes", 2049024),
    ("peak_rss_bytes", 2**23),
])
def test_a_budget_is_kept_to_the_last_unit(name, figure):
    assert check("--max", f"{name}={figure}", status=0).startswith(f"ok    {name} is {figure:,}")
    assert check("--max", f"{name}={figure - 1}", status=1).startswith("OVER")


def test_amounts_as_people_type_them():
    check("--max", "allocations=3k", "--max", "peak_rss_bytes = 8 MiB", "failed=0",
          "frees=1,000", status=0)


def test_a_failure_names_the_largest_sites():
    output = check("--max", "allocations=1M", "--max", "live_bytes=1M", status=1)
    assert re.search(r"^ok .*\nOVER .*\n.*\n +2.0 MiB  load < main\n$", output)


def test_growth_against_a_baseline_names_the_sites_that_grew():
    old = save("old.heap", app())
    budget = ["--baseline", old, "--max", "allocated_bytes=+5%"]
    check(*budget, profile=save("new.heap", app(parsed=1150)), status=0)
    output = check(*budget, profile=save("new.heap", app(parsed=1151)), status=1)
    assert "+151 KiB  parse < main" in output and "load" not in output
    check("--baseline", old, "--max", "allocations=+151", profile="new.heap", status=0)


def test_peaks_take_the_largest_process_and_the_rest_the_sum():
    both = save("two.heap", app(), app(name="other", pid=101))
    check("--max", "peak_bytes=2049024", "allocations=6000", profile=both, status=0)
    check("--max", "allocations=5999", profile=both, status=1)
    check("--max", "allocations=3000", "--process", "other", profile=both, status=0)


def test_suppressions_and_focus_narrow_the_totals():
    pathlib.Path("known.supp").write_text("leak:load\n")
    check("--max", "live_bytes=0", "--suppressions", "known.supp", status=0)
    check("--max", "allocations=1000", "--focus", "parse", status=0)
    check("--max", "allocations=999", "--focus", "parse", status=1)
    check("--max", "allocations=1000", "--focus", "prase", status=2)


def test_a_region_is_held_to_its_worst_pass():
    marked = save("marked.heap", app(
        regions=[{"name": "ui::draw", "passes": 3, "allocations": {"sum": 9, "min": 1, "max": 6}}],
        region_sites=[{"stack": [Frame("label")], "region": 0, "allocations": 9}]))
    check("--max", "ui::draw:allocations=6", profile=marked, status=0)
    assert " 9  label" in check("--max", "ui::draw:allocations=5", profile=marked, status=1)
    assert "no pass" in check("--max", "draw:allocations=6", profile=marked, status=2)


def test_a_region_against_a_baseline_names_the_sites_that_grew():
    def marked(path, **counts):
        total = sum(counts.values())
        return save(path, app(
            regions=[{"name": "draw", "passes": 1,
                      "allocations": dict.fromkeys(["sum", "min", "max"], total)}],
            region_sites=[{"stack": [Frame(name)], "region": 0, "allocations": count}
                          for name, count in counts.items()]))

    old, new = marked("was.heap", label=90, icon=1), marked("is.heap", label=90, icon=5)
    output = check("--max", "draw:allocations=+0", "--baseline", old, profile=new, status=1)
    assert "+4  icon" in output and "label" not in output


def test_a_peak_of_rss_is_set_beside_its_processs_heap():
    large = save("large.heap", process(site("f main", 4096), name="cc1", pid=7,
                                       memory={"peak_rss_bytes": 2**30}))
    output = check("--max", "peak_rss_bytes=1M", profile=large, status=1)
    assert "Reached by cc1 (pid 7), whose heap peaked at 4 KiB." in output


@pytest.mark.parametrize("budget", [
    "allocation=5", "allocations", "allocations=", "=5", "allocations=many", "allocations=-1",
    "allocations=1.5", "allocations=5GiB", "live_bytes=1,5M", "live_bytes=5%", "live_bytes=+5%",
    "live_bytes<5G", "live_bytes==5G", "live_bytes=1e99", "draw:live_bytes=5G",
    "allocations=1M,frees=1M",
])
def test_a_mistyped_budget_is_an_error(budget):
    check("--max", "allocations=1M", "--max", budget, status=2)


def test_nothing_to_check_is_an_error():
    check(status=2)
    check("--max", "allocations=1M", profile="absent.heap", status=2)


@pytest.mark.parametrize("processes, fields, message", [
    ([app()], {"losses": [1]}, "incomplete"),
    ([app()], {"sample_bytes": 4096}, "estimates"),
    ([app()], {"stop_reason": profiles.INTERRUPTED}, "stopped before"),
    ([app()], {"stop_reason": profiles.SNAPSHOT}, "stopped before"),
    ([app()], {"stop_reason": profiles.OVERHEAD, "attached": True}, "stopped before"),
    ([app(), process(pid=101, untraced_reason="it is 32-bit")], {}, "it is 32-bit"),
    ([app(ending=KILLED, end_code=15)], {}, "SIGTERM"),
    ([app(ending=profiles.OUT_OF_MEMORY)], {}, "lack of memory"),
    ([app(end_code=139), app(pid=101, ending=KILLED, end_code=11)], {}, "SIGSEGV"),
    ([app(memory={})], {}, "not measured"),
    ([], {}, "no process"),
])
def test_it_cannot_tell_from_a_doubtful_profile_or_baseline(processes, fields, message):
    doubtful = save("doubtful.heap", *processes, **fields)
    assert message in check("--max", "peak_rss_bytes=1G", profile=doubtful, status=2)
    assert message in check("--max", "peak_rss_bytes=+5%", "--baseline", doubtful, status=2)


def test_a_broken_pipe_and_lost_stacks_leave_the_totals_good():
    fine = save("fine.heap", app(), app(pid=101, ending=KILLED, end_code=13), losses=[0] * 8 + [9])
    check("--max", "allocations=1M", profile=fine, status=0)


def test_the_peak_of_threads_comes_with_advice():
    threaded = save("threads.heap", app(threads=[{"tid": 1}, {"tid": 2}]))
    assert "varies" in check("--max", "peak_bytes=1G", profile=threaded, status=0)
    assert "varies" not in check("--max", "live_bytes=1G", profile=threaded, status=0)


def test_a_real_run(engine):
    trace(program("wrappers.cc"), engine=engine)
    check("--max", "live_bytes=4M", "peak_rss_bytes=1G", profile="trace.heap", status=0)
    assert "by_xmalloc" in check("--max", "live_bytes=1M", profile="trace.heap", status=1)
    trace("sh", "-c", "kill -SEGV $$", engine=engine, status=139)
    check("--max", "live_bytes=1G", profile="trace.heap", status=2)


@pytest.mark.parametrize("how, is_said", [("mmap", True), ("munmap", True), ("malloc", False)])
def test_a_heap_budget_that_misses_most_of_the_memory_says_so(engine, how, is_said):
    trace(program("past_malloc.c"), how, engine=engine)
    output = check("--max", "live_bytes=100M", profile="trace.heap", status=0)
    assert bool(re.search(r"about 6\d MiB, went past .* peak_rss_bytes", output)) == is_said
    assert "went past" not in check("--max", "peak_rss_bytes=1G", profile="trace.heap", status=0)

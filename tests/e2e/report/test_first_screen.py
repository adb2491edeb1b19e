"""What a report says first, and which frame a finding names."""

import re

import pytest

import profiles
from harness import heaptap
from profiles import GROWING, LEVEL, SECOND, Frame, process, save, site

MIB = 2**20
MALLOC, POSIX_MEMALIGN = 1, 5  # enum allocation_function
SSL = "/usr/lib/x86_64-linux-gnu/libssl.so.3"


def growing(stack, rate=MIB, **fields):
    return site(stack, 1024, 1000, trend=GROWING, growth_bytes_per_minute=rate, **fields)


def server(*sites, **fields):
    samples = [{"seconds": second * SECOND, "live_bytes": MIB, "rss_bytes": 99 * MIB}
               for second in range(60)]
    ledger = dict.fromkeys(("heap_in_use", "anonymous", "stacks", "files", "shared"), 19 * MIB)
    return process(*sites, **{
        "origin": profiles.ORIGIN_ATTACH, "ending": profiles.RUNNING, "timeline": samples,
        "memory": {"rss_bytes": 99 * MIB, "ledger": {**ledger, "heap_free": 4 * MIB}}, **fields})


def text(*processes, flags=(), **fields):
    return heaptap("report", save("app.heap", *processes, attached=True, **fields), *flags).stdout


def growers(*sites):
    return re.findall(r"^  Growing: (.*)", text(server(*sites)), re.MULTILINE)


def test_a_busy_server_with_many_workers_fits_in_40_lines():
    def worker(pid):
        return server(*(growing(f"leak_{i} main", lost_blocks=900, lost_bytes=900 * 1024)
                        for i in range(9)),
                      site("parse main", 99, 10**6, live=0), pid=pid, name=f"app{pid % 2}")

    workers = [worker(pid) for pid in range(1, 30)]
    report = text(*workers, notices=["A caveat."])
    assert len(report.splitlines()) < 40
    assert report.splitlines()[2].startswith("  Growing: 29 of the 29 processes")
    assert "LOST" in report and "ALSO TRACED" in report and "NOTES\n  A caveat.\n" in report
    whole = text(*workers, flags=["--all"])
    for part in ("AT THE PEAK", "CHURN", "Churn: parse", "allocated                        freed"):
        assert part in whole and part not in report


def test_the_peak_and_churn_are_shown_when_they_are_the_finding():
    burst = text(server(site("sort main", 50 * MIB, live=0, trend=LEVEL)))
    assert "peak was held by sort" in burst and "AT THE PEAK" in burst and "CHURN" not in burst
    busy = text(server(site("parse main", 99, 10**6, live=0, trend=LEVEL)))
    assert "Churn: parse" in busy and "CHURN" in busy and "AT THE PEAK" not in busy


def test_free_memory_comes_with_its_cure():
    memory = {"rss_bytes": 99 * MIB, "ledger": {"heap_free": 90 * MIB, "files": 9 * MIB}}
    report = text(server(site("sort main", trend=LEVEL), memory=memory, allocator=3))
    assert re.search(r"is free memory .*\n  Next: 90 MiB is free, .* returns what it can", report)
    assert report.count("returns what it can") == 1


def test_missing_symbols_are_noted_only_if_they_hide_something():
    notice = ("No symbols for some frames of app. "
              "Install their debug files, or give `report --symbols DIR`.")
    hidden = server(growing("keep main"), site([Frame(None), "main"], 1))
    assert "No symbols" not in text(hidden, notices=[notice])
    assert notice in text(hidden, notices=[notice], flags=["--all"])
    assert notice in text(server(growing([Frame(None), "main"])), notices=[notice])


@pytest.mark.parametrize("fields, words", [
    ({"lost_blocks": 990, "lost_bytes": 990 * 1024}, "Its blocks are lost"),
    ({"lost_blocks": 0, "lost_bytes": 0, "holder": "g_orders"}, "still held, by g_orders."),
    ({"lost_blocks": 0, "lost_bytes": 0, "holder": "main on the stack of thread app"},
     "still held, by a variable of main on the stack"),
    ({"lost_blocks": 100, "lost_bytes": 100 * 1024, "holder": "g_orders"},
     "10% of that is lost, and other blocks are still held by g_orders."),
    ({"lost_blocks": 0, "lost_bytes": 0, "unsure_blocks": 1000, "unsure_bytes": 1000 * 1024},
     "Whether its blocks are lost cannot be told"),
])
def test_a_growing_site_says_whether_its_blocks_are_lost(fields, words):
    [finding] = growers(growing("place main", **fields))
    assert words in finding


def test_without_a_search_nothing_is_called_lost_or_held():
    assert not re.search("lost|held", text(server(growing("place main"))))


def test_a_library_s_many_sites_are_one_finding_under_the_program_s_function():
    def inside(*names):
        return [*(Frame(name, module=SSL) for name in names), "fetch", "main"]

    [finding] = growers(growing(inside(None, "ASN1_item_new", "X509_new_ex", None), 2 * MIB),
                        *(growing(inside(f"BN_{i}", None)) for i in range(20)))
    assert re.match(r"fetch \(#1 and 20 more sites\) gains 22 MiB/min.* in X509_new_ex", finding)


def test_pools_and_recursive_helpers_are_passed_over():
    [finding] = growers(growing([Frame(None), "palloc", "copy", "copy_list", "copy", "copy_list",
                                 "PrepareQuery", "run", "main"]))
    assert finding.startswith("PrepareQuery (#1)")


def test_a_helper_that_others_use_too_gives_way_to_its_caller():
    [finding] = growers(growing("new_node remember main"),
                        site("new_node parse main", 99, 10**5, live=0))
    assert finding.startswith("remember (#1)") and "allocates in new_node" in finding


def test_the_parts_of_one_object_are_one_finding_and_separate_leaks_are_not():
    parts = [growing(f"part_{i} add_user dispatch main") for i in range(5)]
    churn = site("reply dispatch main", 99, 10**5, live=0)
    findings = growers(*parts, growing("log dispatch main"), churn)
    assert [finding.split()[0] for finding in findings] == ["add_user", "log"]
    assert len(growers(growing("a handle main"), growing("b handle main"))) == 2


def test_an_interpreter_s_plumbing_is_not_named():
    [finding] = growers(*(growing([Frame(name, module="/usr/bin/perl")
                                   for name in (inner, "Perl_runops_standard", "main")])
                          for inner in ("Perl_sv_grow", "Perl_av_make")))
    assert finding.startswith("the Perl interpreter (#1 and 1 more site)")
    assert "runops" not in finding


def test_a_runtime_s_own_scripts_give_way_to_the_user_s():
    names = ("JS:allocUnsafe node:buffer:1:1", "JS:Buffer.from node:buffer:9:1",
             "JS:keep app.js:3:1")
    [finding] = growers(growing([Frame("node::Buffer::New", module="/usr/bin/node"),
                                 *(Frame(name, module=None) for name in names)]))
    assert finding.startswith("JS:keep app.js:3:1 (#1)")


def test_the_jdk_s_methods_give_way_to_the_user_s():
    names = ("long java.util.zip.Inflater.init(boolean)",
             "void java.util.zip.Inflater.<init>(boolean)", "void shop.Cart.unpack()")
    [finding] = growers(growing([Frame("Java_java_util_zip_Inflater_init", module="/opt/libzip.so"),
                                 *(Frame(name, module=None) for name in names)]))
    assert finding.startswith("shop.Cart.unpack (#1)")


@pytest.mark.parametrize("suspect_blocks, is_named", [(5000, True), (10, False)])
def test_a_small_grower_does_not_hide_a_larger_suspect(suspect_blocks, is_named):
    report = text(server(growing("log main"), site("remember main", 1024, suspect_blocks)))
    assert "Growing: log" in report
    assert ("whether more grows. Still rising: remember" in report) == is_named


@pytest.mark.parametrize("margin, is_news", [(300, True), (300_000, False)])
def test_a_peak_that_rests_on_few_samples_is_no_finding(margin, is_news):
    burst = site("store main", 1000, 10**6, live=0, trend=LEVEL, samples=1000,
                 allocations_margin=margin, bytes_at_peak=50 * MIB)
    assert ("peaked at" in text(server(burst), injected=True)) == is_news


@pytest.mark.parametrize("file", [None, "main.rs"])
def test_rust_without_lines_is_told_how_to_get_them(file):
    start = "std::sys::backtrace::__rust_begin_short_backtrace"
    report = text(server(growing([Frame("app::main", file=file), start, "main"])))
    assert ("line-tables-only" in report) == (file is None)


@pytest.mark.parametrize("function, is_named", [(POSIX_MEMALIGN, True), (MALLOC, False)])
def test_free_memory_that_grows_is_put_down_to_aligned_blocks(function, is_named):
    def reading(second):
        return {"rss_bytes": (10 + second) * MIB, "ledger": {
            "heap_in_use": MIB, "heap_free": second * MIB, "anonymous": 0, "files": 9 * MIB}}

    timeline = [{"seconds": second * SECOND, "live_bytes": MIB, **reading(second)}
                for second in range(60)]
    frames = site("decode main", MIB, 60, live=0, trend=LEVEL, allocation_function=function)
    report = text(server(frames, timeline=timeline, memory=reading(60)))
    assert "most of that is free memory that the allocator keeps" in report
    assert ("aligned blocks of decode" in report) == is_named

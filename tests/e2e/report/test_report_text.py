"""The report for a person."""

import pty
import re

import pytest

import profiles
from harness import heaptap, program, trace
from profiles import GROWING, KILLED, LEVEL, SECOND, UNMEASURED, Frame, Sizes, process, save, site

MIB = 2**20


def text(*processes, flags=(), **fields):
    return heaptap("report", save("app.heap", *processes, **fields), *flags).stdout


def section(report, title):
    return re.search(rf"^{title}.*?(?=\n\n|\Z)", report, re.MULTILINE | re.DOTALL)[0]


def answers(report):
    return report.split("\n\n")[1]


def details(report):
    return report.split("\n\n")[2]


def indexer(**fields):
    return process(
        site([Frame("History::remember(int)", "/src/history.cc", 88), "handle", "main"], 256, 98304,
             trend=GROWING, growth_bytes_per_minute=12 * MIB, oldest_live_seconds=60 * SECOND),
        site("put main", 4096, 65536, live=16384, trend=LEVEL, level_since_seconds=20 * SECOND,
             temporary=0),
        site("merge_runs main", 128 * MIB, live=0),
        site("next_token main", 48, 1_800_000, live=0, lifetimes_ns=Sizes({2000: 1_800_000})),
        name="indexer", **fields)


def test_the_answers_come_first():
    report = text(indexer(peak_seconds=30 * SECOND))
    opening = report[:report.index("LIVE AT EXIT")]
    assert opening.startswith(
        "heaptap: indexer (pid 100, glibc) exited 0 after 1m00s\n\n  Growing: ")
    assert re.search(r"\n  Next: .* History::remember \(history.cc:88\) allocates.\n"
                     r"  Counts exact. Stacks whole for 100%. Tracing \(bpf\) cost .*$",
                     answers(report))
    assert "Heap peaked at 216 MiB (30 s in) and ended at 88 MiB." in opening
    assert ("Growing: History::remember (#1) gains 12 MiB/min, holds 24 MiB and has never freed a "
            "block.") in opening
    assert "59% of the peak was held by merge_runs" in opening
    assert "Churn: next_token" in opening
    assert "leak" not in report.lower()


def test_each_section_ranks_its_own_sites():
    report = text(indexer())
    assert re.search(r"#1 +24 MiB +27% +98,304 blocks of 256 B each, GROWING 12 MiB/min.*\n"
                     r" +History::remember history.cc:88 < handle < main\n"
                     r".* 64 MiB .* level since 20 s, 75% freed", section(report, "LIVE"))
    assert re.findall(r"^ {8}(\w+)", section(report, "AT THE PEAK"), re.MULTILINE) == [
        "merge_runs", "put", "History", "next_token"]
    assert "48 B each, 100% temporary\n        next_token" in section(report, "CHURN")
    assert re.search(r"32 B to 63 B +1,800,000 █{14} +1,800,000 █{14}\n"
                     r" +256 B to 511 B +98,304 ▉ +0\n", report)


def test_the_timeline_shows_a_peak_that_fell_between_samples():
    samples = [{"seconds": 5 * (i + 1) * SECOND, "live_bytes": 0, "rss_bytes": i * MIB}
               for i in range(12)]
    report = text(indexer(timeline=samples, peak_seconds=13 * SECOND))
    assert "heap  ▁▁█▁▁▁▁▁▁▁▁▁  0 to 216 MiB" in report
    assert re.search("RSS   ▁▂.*▇█  0 to 11 MiB", report)


def test_one_site_in_full():
    report = text(indexer(), flags=["--site", "2"])
    assert "> next_token\n" in report and "1 us to 10 us" in report
    assert "put" not in report.split()


def test_site_numbers_survive_filters():
    assert "#4" in section(text(indexer(), flags=["--focus", "put"]), "LIVE")


def test_a_metric_gives_one_ranking():
    report = text(indexer(), flags=["--metric", "allocated_bytes", "--top", "1"])
    assert re.search(r"256 MiB .*\n +put < main\n.* 3 other sites\n",
                     section(report, "BYTES ALLOCATED"))


def test_sites_that_are_spread_thin_are_summed_by_function():
    report = text(process(*(site(f"intern caller_{i} main") for i in range(100))))
    assert re.search(r"100% +intern, at 100 sites", section(report, "LIVE"))


def test_losses_come_with_their_cure():
    report = text(indexer(), losses=[1234])
    assert "Counts INCOMPLETE" in report
    assert re.search(r"no room for: 1,234\. Raise --max-memory", report)


def test_what_lost_records_hide_is_not_guessed():
    unknown = process(site("put main", bytes_at_peak=UNMEASURED), totals={"peak_bytes": 100})
    assert "unknown" in section(text(unknown), "AT THE PEAK")


def test_estimates_are_marked_with_their_margin():
    report = text(process(site("put main", 1024, 102400, samples=100)), sample_bytes=MIB)
    assert re.search(r"~100 MiB +100% +±20%", section(report, "LIVE"))


def test_after_an_attach_net_growth_leads_and_unmatched_frees_are_no_fault():
    cache = process(site("put main", MIB, 69, trend=profiles.TURNOVER), ending=profiles.RUNNING,
                    origin=profiles.ORIGIN_ATTACH, totals={"unmatched_frees": 68},
                    unmatched_bytes=68 * MIB, net_growth_bytes=MIB, net_growth_bytes_per_minute=MIB)
    report = text(cache, attached=True)
    assert answers(report).startswith("  Does not grow. No site grows steadily.\n")
    assert details(report).startswith(
        "  Net growth since the attach: 1 MiB (1 MiB/min), with 68 MiB freed in 68 older blocks.")
    assert "replacing blocks from before the trace" in report
    assert "unmatched" not in report + text(indexer(totals={"unmatched_frees": 7}))


@pytest.mark.parametrize("fields, words", [
    ({"ending": KILLED, "end_code": 11}, "was killed by SIGSEGV"),
    ({"ending": profiles.OUT_OF_MEMORY}, "was killed for lack of memory"),
    ({"end_code": 3}, "exited 3"),
])
def test_the_ending_is_in_the_first_line(fields, words):
    assert words in text(indexer(**fields)).splitlines()[0]


def test_a_slow_run_points_to_the_other_engine():
    assert "--engine preload" in text(indexer(overhead_seconds=45 * SECOND))
    assert "--engine preload" not in text(indexer(overhead_seconds=45 * SECOND), attached=True)
    assert "--engine preload" not in text(indexer())


def test_pools_are_named_unless_they_are_off():
    def script(size):
        stack = [Frame("list_resize", module="/usr/lib/libpython3.11.so.1.0")]
        return text(process(site(stack, size, 1000), name="server.py"))

    assert "PYTHONMALLOC=malloc" in script(size=4000)
    assert "PYTHONMALLOC" not in script(size=40)


def test_a_wrapper_and_2000_children_do_not_bury_the_program():
    children = [process(site("f main"), name="cat", pid=1000 + i) for i in range(2000)]
    children[7].update(ending=KILLED, end_code=6)
    report = text(process(site("g main"), name="sh", pid=99), *children, indexer(),
                  process(name="ping", pid=5000, untraced_reason="it is a 32-bit program"))
    assert report.startswith("heaptap: sh (pid 99")
    assert report.count("LIVE AT EXIT") == 1 and "== indexer (pid 100" in report
    assert re.search(r"2,000 .* cat \(2,000, such as pid 1000\) pid 1007 was killed by SIGABRT",
                     report)
    assert "ping (pid 5000): it is a 32-bit program" in section(report, "NOT TRACED")
    assert len(report.splitlines()) < 70


def test_threads_regions_mappings_waits_and_pinning():
    spread = {"sum": 30, "min": 10, "max": 20}
    counts = {"allocations": 5, "allocated_bytes": 500, "frees": 0, "freed_bytes": 0}
    report = text(process(
        site("keep main", 200, 10, pinned_bytes=40 * MIB),
        threads=[{"tid": 100, "name": "app", **counts}, {"tid": 101, "name": "worker", **counts}],
        regions=[{"name": "render", "passes": 2, **dict.fromkeys([*counts, "peak_bytes"], spread)}],
        map_sites=[{"stack": [Frame("load")], "calls": 2, "mapped_bytes": 8 * MIB,
                    "live_bytes": 4 * MIB}],
        lock_waits={"waits": 3, "wait_seconds": SECOND, "lengths_ns": Sizes({SECOND // 3: 3}),
                    "sites": [{"stack": [Frame("keep")], "tid": 101, "waits": 3,
                               "wait_seconds": SECOND}]},
        given_back_calls=2, given_back_bytes=3 * MIB))
    assert re.search(r"5 +50% +500 B .* worker \(101\)", section(report, "THREADS"))
    assert re.search(r"render, 2 passes\n +allocations +15 +10 +20", section(report, "REGIONS"))
    assert re.search(r"4 MiB of 8 MiB +load", section(report, "MAPPED DIRECTLY"))
    assert "3 waits by worker (101): keep" in section(report, "LOCK WAITS")
    assert "3 MiB to the kernel, in 2 calls" in section(report, "GIVEN BACK")
    assert re.search(r"40 MiB by 2.0 KiB live +keep", section(report, "PINNING"))


def on_terminal(*arguments, **environment):
    controller, terminal = pty.openpty()
    with open(controller, "rb", buffering=0) as screen, open(terminal, "wb") as output:
        result = heaptap(*arguments, status=None, capture_output=False, stdout=output,
                         stderr=output, env={"TERM": "xterm", **environment})
        return result.returncode, screen.read(4096)


def test_colour_follows_the_terminal():
    path = save("app.heap", process(site("put main")))
    assert b"\x1b[1m" in on_terminal("report", path)[1]
    assert b"\x1b" not in on_terminal("report", path, NO_COLOR="1")[1]
    assert b"\x1b" not in on_terminal("report", path, TERM="dumb")[1]
    assert "\x1b" not in heaptap("report", path).stdout
    assert on_terminal("report", path, "--format", "pprof")[0] == 2


def test_wrappers_are_not_the_culprit(engine):
    _, result = trace(program("wrappers.cc"), engine=engine)
    culprits = re.findall(r"^ {8}(\S+) wrappers.cc:\d+ \(via (.*)\) < main",
                          section(result.stderr, "LIVE"), re.MULTILINE)
    assert [name for name, _ in culprits] == [
        "by_xmalloc", "by_new", "by_strdup", "Table::by_vector"]
    assert culprits[3][1] == "std::vector::reserve"
    assert "Saved  trace.heap" in result.stderr


def test_the_growing_sites_of_one_function_are_one_finding():
    def growing(stack):
        return site(stack, MIB, trend=GROWING, growth_bytes_per_minute=MIB)

    report = text(process(*map(growing, ["log a", "log b", "f", "g", "h", "i"]),
                          site("put main", 100 * MIB)))
    assert "Growing: log (#1 and 1 more site) gains 2 MiB/min, holds 2 MiB" in report
    assert "Growing: 2 more sites, by 2 MiB/min in all." in report
    assert "put < main" in section(report, "LIVE")


def test_no_growth_is_claimed_only_when_every_site_was_seen():
    level = process(site("put main", trend=LEVEL))
    assert "No site grows" in text(level)
    undecided = text(process(site("put main", trend=LEVEL), site("fill main", MIB)))
    assert "Still rising: fill (#1) holds 1 MiB" in undecided and "No site grows" not in undecided
    assert "No site grows" not in text(level, sample_bytes=MIB) + text(level, losses=[0] * 8 + [1])


def test_memory_outside_the_live_heap_is_among_the_answers():
    mapping = {"stack": [Frame("load")], "calls": 1, "mapped_bytes": 30 * MIB,
               "live_bytes": 30 * MIB}
    opening = answers(text(process(site("keep main"), map_sites=[mapping], memory={
        "rss_bytes": 100 * MIB, "ledger": {"heap_free": 60 * MIB}})))
    assert re.search("has mapped 30 MiB itself.* from load", opening)
    assert "60% of the RSS, 60 MiB, is free memory" in opening


def timeline(rss, live=lambda second: 0, start=0, end=60, **ledger):
    """A sample each second. The arguments are functions of the second."""
    return [{"seconds": second * SECOND, "rss_bytes": rss(second), "live_bytes": live(second),
             "live_blocks": 0, "ledger": {"files": 0, "heap_free": 0, "anonymous": 0,
                                          **{name: part(second) for name, part in ledger.items()}}}
            for second in range(start, end + 1)]


def test_after_an_attach_a_growing_site_leads_with_the_callers_that_its_sites_share():
    growth = {"trend": GROWING, "growth_bytes_per_minute": MIB}
    server = process(site("new_string set_field hset main", **growth),
                     site("new_string set_field hincr main", **growth),
                     site("cache_put main", 100 * MIB, trend=LEVEL),
                     origin=profiles.ORIGIN_ATTACH, totals={"unmatched_frees": 9})
    opening = answers(text(server, attached=True))
    assert re.match(r"  Growing: new_string .* Called under set_field < main\.\n", opening)
    assert "cache_put" not in opening


def test_an_attach_says_when_it_cannot_judge_growth():
    server = process(site("put main"), origin=profiles.ORIGIN_ATTACH)
    assert "Too little was seen" in answers(text(server, attached=True))


def test_work_in_hand_is_not_given_as_a_rate_of_growth():
    bursty = process(site("parse main", 8 * MIB), origin=profiles.ORIGIN_ATTACH,
                     timeline=timeline(lambda _: 20 * MIB, lambda second: second % 2 * 8 * MIB),
                     net_growth_bytes=8 * MIB, net_growth_bytes_per_minute=8 * MIB)
    opening = details(text(bursty, attached=True))
    assert "/min" not in opening and "Up to 8 MiB comes and goes" in opening


def test_growth_that_no_site_accounts_for_is_an_answer():
    def rising(second):
        return second * MIB

    def opening(samples):
        memory = {key: samples[-1][key] for key in ("rss_bytes", "ledger")}
        return answers(text(process(site("f main"), timeline=samples, memory=memory)))

    assert re.search("RSS grows by 6. MiB/min, and most of that is outside malloc's heap",
                     opening(timeline(rising, anonymous=rising)))
    assert "that is free memory" in opening(timeline(rising, heap_free=rising))
    spread_thin = opening(timeline(rising, live=rising, heap_free=rising))
    assert "heap as a whole grows by 6" in spread_thin and "RSS grows" not in spread_thin
    assert "RSS grows" not in opening(timeline(lambda second: rising(min(second, 40))))


def test_a_build_leads_with_its_joint_peak_and_the_step_that_is_largest_in_rss():
    def step(name, pid, heap, rss, start, end):
        return process(site("f main", heap * MIB), name=name, pid=pid,
                       start_seconds=start * SECOND, end_seconds=end * SECOND,
                       timeline=timeline(lambda _: rss * MIB, start=start, end=end),
                       memory={"rss_bytes": rss * MIB, "peak_rss_bytes": rss * MIB})

    report = text(step("make", 1, 1, 2, 0, 60), step("cc1plus", 2, 3, 100, 0, 20),
                  step("cc1plus", 3, 3, 90, 10, 40), step("cc1plus", 4, 3, 80, 20, 50),
                  step("ld", 5, 14, 19, 50, 60))
    assert "RSS peaked at about 192 MiB (10 s in): 190 MiB in 2 cc1plus." in answers(report)
    assert re.findall("^== (.*?),", report, re.MULTILINE) == ["cc1plus (pid 2"]
    assert re.search(r"19 MiB +14 MiB .* ld", section(report, "ALSO TRACED"))


def test_a_server_is_judged_by_the_workers_that_still_run():
    def worker(pid, size, ending=profiles.RUNNING, **trend):
        return process(site("serve", size, **{"trend": LEVEL, **trend}), pid=pid, ending=ending)

    workers = [worker(1, 100), worker(2, 1100, profiles.EXITED), worker(3, 1000)]
    report = text(*workers, attached=True)
    assert "No site grows steadily in any of the 2 processes" in answers(report)
    assert "== app (pid 3," in report
    leaky = worker(4, 10, trend=GROWING, growth_bytes_per_minute=MIB)
    assert "Growing: 1 of the 3 processes still running, by 1 MiB/min" in answers(
        text(*workers, leaky, attached=True))


def test_an_old_reading_is_not_given_as_the_last():
    report = text(process(site("f main"), timeline=timeline(lambda second: second * MIB), memory={
        "rss_bytes": 9 * MIB, "peak_rss_bytes": 60 * MIB, "ledger": {"files": 9 * MIB}}))
    assert "RSS peaked at 60 MiB and ended at 60 MiB" in report
    assert "RSS WHEN LAST SPLIT  9 MiB" in report


def test_rows_that_would_read_the_same_show_where_they_differ():
    shared = " ".join(f"deep_inside_a_library_{i}" for i in range(9))
    sites = [site(f"{shared} {caller} main") for caller in ("load", "store")]
    old, new = save("old.heap", process()), save("new.heap", process(*sites))
    for report in (section(heaptap("report", new).stdout, "LIVE"),
                   section(heaptap("diff", old, new).stdout, "ALLOCATIONS"),
                   heaptap("check", new, "--max", "allocations=1", status=1).stdout):
        assert re.findall(r"library_0 < .*… < (\w+)$", report, re.MULTILINE) == ["load", "store"]


def test_a_heap_that_is_freed_at_the_exit_has_still_grown():
    samples = timeline(lambda _: 90 * MIB, lambda second: second * MIB * (second < 60))
    opening = answers(text(process(site("put main", 59 * MIB, live=0, trend=LEVEL),
                                   timeline=samples, peak_seconds=59 * SECOND)))
    assert re.search("grew by 6. MiB/min until the exit", opening) and "No site" not in opening


def test_a_daemon_leads_and_few_processes_have_a_row_each():
    report = text(process(site("start", MIB // 2), pid=1, end_seconds=SECOND),
                  *(process(site("serve", 10 - pid), pid=pid) for pid in (2, 3, 4)))
    assert re.findall(r"^== app \(pid (\d)", report, re.MULTILINE) == ["2"]
    assert re.findall(r"\(pid (\d)\)", section(report, "ALSO TRACED")) == ["3", "4", "1"]


def test_threads_too_many_to_list_are_not_counted_as_one():
    threads = [{"tid": tid, "name": "worker", "allocations": 9 - tid} for tid in range(4)]
    report = text(process(site("f", 1, 30), threads=threads), flags=["--top", "1"])
    assert "4 threads or more)" in report
    assert re.search(r"\(2\)\n +15 .* 2 other threads or more$", section(report, "THREADS"))


def test_a_long_list_is_in_exact_order():
    sites = [site(f"f{i}", 2**32 + i) for i in range(300)]
    report = text(process(*sites), flags=["--metric", "live_bytes", "--top", "101"])
    assert re.findall(r"^ +f(\d+)$", report, re.MULTILINE) == [str(299 - i) for i in range(101)]


def test_the_peak_is_summed_over_the_sites_of_a_function():
    sites = [site(stack, MIB) for stack in ("load a", "load b", "load c", "other", "else")]
    assert "60% of the peak was held by load (#1 and 2 more sites)." in text(process(*sites))


@pytest.mark.parametrize("wrappers", [
    [Frame("mi_new_aligned", module="/usr/lib/libmimalloc.so.3")],
    ["os::malloc(unsigned long)", "AllocateHeap(unsigned long)"],
    ["llvm::SmallVectorBase<unsigned int>::grow_pod(void*)"],
])
def test_the_wrappers_of_allocators_and_runtimes_are_passed_over(wrappers):
    assert "peak was held by owner " in text(process(site([*wrappers, "owner", "main"])))


def test_one_process_is_shown_without_the_notices_about_others():
    waited = " spent much of its time waiting for heaptap to keep up; --sample 512K avoids that."
    advice = ". Install their debug files, or give `report --symbols DIR`."
    notices = ["cc" + waited, "No symbols for some frames of cc, ld" + advice, "For all."]
    processes = [process(site([Frame(None, module=f"/bin/{name}")]), name=name, pid=pid)
                 for pid, name in enumerate(("cc", "ld"), 1)] + [process(site("main"))]

    def shown(*flags):
        report = text(*processes, notices=notices, flags=flags)
        return section(report, "NOTES").strip().split("\n  ")[1:]

    assert shown() == shown("--process", "cc", "--process", "ld") == notices
    assert shown("--process", "ld") == ["No symbols for some frames of ld" + advice, "For all."]
    assert shown("--process", "app") == ["For all."]

"""What `attach --inject` finds."""

import pathlib
import signal
import statistics
import time

import pytest

import harness
from harness import attach, execute, heaptap, needs_root, program, wait_until
from injecting import changed_files, gate_mappings
from sites import total, under
from tracing import LINK_FLAGS, Server, books, figures, finish, linked_with, marked, only_process

pytestmark = needs_root


def with_scudo():
    library = execute("clang", "-print-file-name=libclang_rt.scudo_standalone-x86_64.so").stdout
    folder = pathlib.Path(library).parent
    return program("flat_out.c", f"-Wl,--no-as-needed,-rpath={folder}", library.strip())


BUILDS = {
    **{name: lambda name=name: linked_with(name, "flat_out.c") for name in LINK_FLAGS},
    "static glibc": lambda: program("flat_out.c", "-static"),
    "static musl": lambda: program("flat_out.c", "-static", compiler="musl-gcc"),
    "musl": lambda: program("flat_out.c", compiler="musl-gcc"),
    "built-in jemalloc": lambda: program("flat_out.c", "-l:libjemalloc_pic.a", "-lm"),
    "scudo": with_scudo,
}


def flat_out(spawn):
    return Server(spawn, path=program("flat_out.c"))


@pytest.mark.parametrize("build", BUILDS)
def test_totals_are_within_a_tenth(spawn, build):
    """A fixed rate gives about 25,000 samples, however slow the machine is."""
    rounds = 1_000_000
    server = Server(spawn, path=BUILDS[build]())
    tracer = attach(spawn, server.pid, "--inject", "--sample", "16K")
    server.do(f"churn {rounds}")
    news = server.do(f"new {rounds}")
    assert news or build not in ("jemalloc", "tcmalloc", "mimalloc", "scudo")
    report = finish(tracer)
    process = only_process(report)
    assert report["injected"] and report["estimated"] and report["totals_estimated"]
    assert process["allocator"] == build.split()[-1]
    assert process["totals"]["allocations"] == pytest.approx(3 * rounds + news, rel=0.1)
    assert process["totals"]["allocated_bytes"] == pytest.approx(448 * rounds + 256 * news, rel=0.1)
    assert process["totals"]["live_blocks"] == 0
    by_new = total(under(process, "churn_new"), "allocations") if news else 0
    assert by_new == pytest.approx(news, rel=0.1)
    by_churn = total(under(process, "churn"), "allocations")
    assert by_churn + by_new == process["totals"]["allocations"]
    assert changed_files(server.pid) == set()


@pytest.mark.parametrize("allocator", LINK_FLAGS)
def test_with_every_call_sampled_the_figures_are_exact(spawn, allocator):
    ledger = spawn(linked_with(allocator, "ledger.c"), 4, 500, "wait")
    ledger.stdout.readline()
    tracer = attach(spawn, ledger.pid, "--inject", "--sample", "1")
    print(file=ledger.stdin, flush=True)
    expected = books(ledger.stdout.readline())
    assert figures(only_process(finish(tracer))) == {**expected, "unmatched_frees": None}


def test_the_rate_adapts_to_each_caller(spawn):
    server = flat_out(spawn)
    tracer = attach(spawn, server.pid, "--inject")
    rounds, kept, start = 0, 0, time.monotonic()
    while time.monotonic() < start + 3:
        server.do("churn 100000")
        rounds += 100_000
        if kept < 4 * (time.monotonic() - start):
            server.do("keep 1")
            kept += 1
    report = finish(tracer)
    process = only_process(report)
    churn = under(process, "churn")
    assert total(churn, "allocations") == pytest.approx(3 * rounds, rel=0.15)
    assert total(churn, "samples") < 3000 * report["duration_seconds"] + 2000
    assert total(under(process, "keep"), "live_blocks") == kept


def test_adapted_estimates_have_no_bias(spawn):
    """Each child adapts on its own. Two of every three allocations are calls of realloc."""
    server = flat_out(spawn)
    tracer = attach(spawn, server.pid, "--inject", "--no-leak-check")
    rounds = 300_000
    children = [server.do(f"fork {rounds}") for _ in range(24)]
    processes = [each for each in finish(tracer)["processes"] if each["pid"] in children]
    for figure, exact in ("allocations", 3 * rounds), ("allocated_bytes", 448 * rounds):
        mean = statistics.mean(process["totals"][figure] for process in processes)
        assert mean == pytest.approx(exact, rel=0.06)


def test_the_first_call_of_a_thread_is_drawn_like_any_other(spawn):
    server = flat_out(spawn)
    tracer = attach(spawn, server.pid, "--inject", "--sample", "64K")
    server.do("threads 200")
    process = only_process(finish(tracer))
    assert total([site for site in process["sites"] if "churn_once" in str(site["frames"])],
                 "samples") < 15


def test_thousands_of_busy_callers_bring_no_flood_of_samples(spawn):
    server = flat_out(spawn)
    tracer = attach(spawn, server.pid, "--inject")
    allocations = server.do("widely 20000")
    report = finish(tracer)
    process = only_process(report)
    assert process["totals"]["allocations"] == pytest.approx(allocations, rel=0.15)
    assert total(process["sites"], "samples") < 20_000 + 4000 * report["duration_seconds"]


def test_a_large_leak_takes_ever_fewer_samples(spawn):
    """Otherwise the gate's table of live samples would overflow within hours."""
    server = flat_out(spawn)
    tracer = attach(spawn, server.pid, "--inject", "--no-leak-check")
    server.do("keep 100000")
    time.sleep(2)  # long enough for the rate of another quiet caller to rise to every call
    tracer.send_signal(signal.SIGUSR1)
    wait_until(pathlib.Path("trace.1.heap").exists)
    server.do("keep 200")
    [after] = only_process(finish(tracer))["sites"]
    [before] = only_process(harness.report("trace.1.heap"))["sites"]
    assert after["samples"] - before["samples"] < 30
    assert after["live_blocks"] == pytest.approx(100_200, rel=0.3)


def test_a_slow_leak_is_named_beside_churn_and_a_full_cache(spawn):
    server = flat_out(spawn)
    tracer = attach(spawn, server.pid, "--inject", "-d", "5s", limit=None)
    print("serve 200", file=server.process.stdin, flush=True)
    process = only_process(finish(tracer, stop=None))
    assert [site for site in process["sites"] if site["growing"]] == under(process, "leak")
    text = heaptap("report", "trace.heap").stdout
    assert "Counts estimated" in text and "~" in text and "±" in text


def test_the_pages_of_the_gate_are_not_taken_for_growth(spawn):
    """The heap takes too long to be read in such a trace, so the verdict has only the RSS."""
    target = spawn("/usr/bin/python3", "-uc", "import itertools, time\n"
                   "cache = [b'x' * size for size in [600] * 300_000]; print()\n"
                   "for i in itertools.count(0, 7):\n"
                   "    cache[i] = b'x' * len(cache[i]); time.sleep(0.01)")
    target.stdout.readline()
    process = only_process(finish(attach(spawn, target.pid, "--inject", "-d", "4s",
                                         "--no-leak-check"), stop=None))
    first, *_, last = process["timeline"]
    assert last["rss_bytes"] - first["rss_bytes"] > 300_000
    assert not process["growth"]["rss_bytes_per_minute"]
    assert process["growth"]["doubt"] != "rss_rises"


def test_forks_are_sampled_and_restored(spawn):
    server = flat_out(spawn)
    old = server.do("fork 0")
    tracer = attach(spawn, server.pid, "--inject", "--sample", "64")
    new = server.do("fork 100")
    report = finish(tracer)
    processes = {process["pid"]: process for process in report["processes"]}
    assert report["complete"] and set(processes) == {server.pid, old, new}
    assert total(under(processes[new], "churn"), "allocations") == pytest.approx(300, abs=45)
    for pid in processes:
        assert gate_mappings(pid) and changed_files(pid) == set()


def test_a_child_that_is_not_traced_is_restored_too(spawn):
    server = flat_out(spawn)
    tracer = attach(spawn, server.pid, "--inject", "--no-children")
    child = server.do("fork 100")
    assert changed_files(child) == {"libc.so.6"}
    only_process(finish(tracer))
    assert changed_files(child) == set()


def test_a_new_program_gets_a_gate_or_is_listed(spawn):
    server = flat_out(spawn)
    tracer = attach(spawn, server.pid, "--inject")
    server.do("exec")
    server.do("exec")
    wait_until(lambda: gate_mappings(server.pid))
    tracer.send_signal(signal.SIGUSR1)  # answered only after the injection
    wait_until(lambda: any(pathlib.Path().glob("trace.?*.heap")))
    server.do("keep 10")
    _, brief, lasting = finish(tracer)["processes"]
    assert "has run for a second" in brief["untraced_reason"]
    assert total(under(lasting, "keep"), "live_blocks") == 10
    assert changed_files(server.pid) == set()


def test_an_allocator_that_is_loaded_later_is_sampled_too(spawn):
    script = ("import ctypes, os, sys; print(os.getpid())\n"
              "for line in sys.stdin: library = ctypes.CDLL('libmimalloc.so.2');"
              " print(len([library.mi_malloc(13) for _ in range(int(line))]))")
    server = Server(spawn, "/usr/bin/python3", "-Suc", path=script)
    tracer = attach(spawn, server.pid, "--inject", "--sample", "1")
    server.do("0")
    wait_until(lambda: len(changed_files(server.pid)) == 2)
    server.do("5000")
    report = finish(tracer)
    assert report["losses"] == {"joined_late": 1}
    assert 5000 <= marked(report["processes"][0]) < 5100
    assert changed_files(server.pid) == set()


def test_nothing_is_injected_unasked(spawn):
    server = flat_out(spawn)
    assert not finish(attach(spawn, server.pid))["injected"]
    assert not gate_mappings(server.pid)

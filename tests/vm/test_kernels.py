"""heaptap's main jobs on older kernels and on arm64, with the static binaries."""

import json
import re
import shutil

import pytest

import android
from e2e.heap import test_regions
from e2e.stacks import test_python
from sites import assert_sites_add_up, functions, of_size, total, under
from harness import ENGINES, report
from tracing import all_marked, books, figures, marked, only_process


def assert_stacks_are_whole(process):
    assert_sites_add_up(process)
    assert [functions(site) for site in process["sites"] if not site["stack_complete"]] == []


def test_doctor_passes(guest):
    assert re.search(r"^  ok ", guest.shell("heaptap doctor"), re.MULTILINE)


@pytest.mark.parametrize("preload", ["", "libjemalloc.so.2"], ids=["glibc", "jemalloc"])
def test_attach_counts_eight_threads_exactly(guest, preload):
    ledger = guest.program("ledger.c")
    printed = guest.attach("env", f"LD_PRELOAD={preload}", ledger, 8, 300, "wait")
    process = only_process(report("trace.heap"))
    assert figures(process) == books(printed)
    assert_stacks_are_whole(process)
    assert under(process, "run_thread") == process["sites"]


def test_short_children_count_under_attach(guest):
    script = 'echo ready; read -r line; "$0" keep 100; "$0" keep 200; exec "$0" children 3'
    guest.attach("sh", "-c", script, guest.program("lives.c"))
    document = report("trace.heap")
    assert document["complete"], document["losses"]
    assert [count for count in all_marked(document) if count >= 100] == [100, 200, 500, 500, 500]


@pytest.mark.parametrize("engine", ENGINES)
def test_a_real_program_without_frame_pointers(guest, engine):
    document, output = guest.trace("jq", "-n", "[range(100) | tostring] | length", engine=engine)
    process = only_process(document)
    assert output == "100\n" and process["totals"]["unmatched_frees"] == 0
    assert_stacks_are_whole(process)
    assert total(under(process, "jq_compile_args"), "allocations") > 1000


def test_python_frames(guest):
    if guest.is_arm64:
        pytest.skip("the arm64 guest has no Python")
    script = "def f():\n return bytearray(7001)\nlist(map(lambda _: f(), [0]))"
    process = only_process(guest.trace("/usr/bin/python3", "-Sc", script)[0])
    assert test_python.python_frames(of_size(process, 7002)) == [
        ["f", "<string>", 2], ["<lambda>", "<string>", 3], ["<module>", "<string>", 3]]


@pytest.mark.parametrize("engine", ENGINES)
def test_every_kind_of_frame(guest, engine):
    process = only_process(guest.trace(guest.program("frames.c"), engine=engine)[0])
    for size, caller in {1001: "inlined", 1002: "realigned", 1003: "on_signal", 1004: "compare",
                         1005: "in_thread", 1006: "before_main", 1007: "after_main",
                         1008: "recurse", 1009: "large_frame", 2001: "in_coroutine"}.items():
        site = of_size(process, size)
        assert (functions(site)[:2], site["stack_complete"]) == (["allocate", caller], True)


@pytest.mark.parametrize("engine", ENGINES)
def test_forks_and_execs_are_followed(guest, engine):
    script = '"$0" fork-in-thread; "$0" vfork; "$0" leader-exits; exec "$0" exec-in-thread'
    document, _ = guest.trace("sh", "-c", script, guest.program("lives.c"), engine=engine)
    assert document["complete"], document["losses"]
    assert sorted(count for count in all_marked(document) if count >= 100) == [
        100, 100, 100, 200, 200, 200, 300]


@pytest.mark.parametrize("engine", ENGINES)
def test_regions_are_counted(guest, engine):
    document, _ = guest.trace(guest.program("regions.c", test_regions.LIBRARY), engine=engine)
    assert test_regions.counters(document) == test_regions.EXPECTED


def test_mappings_trims_and_lock_waits_are_seen(guest):
    process = only_process(guest.trace(guest.program("trim_and_wait.c"))[0])
    [thread_stack], [wait] = process["map_sites"], process["lock_waits"]["sites"]
    assert thread_stack["calls"] == 1 and "main" in functions(thread_stack)
    assert process["given_back_bytes"] > 2**20
    assert functions(wait)[0] == "wait_for_lock" and wait["wait_seconds"] >= 0.05


def test_addresses_that_pass_between_preloaded_threads_stay_in_order(guest):
    """Their order rests on the processor's clock."""
    document, _ = guest.trace("env", "GLIBC_TUNABLES=glibc.malloc.arena_max=1",
                              guest.program("survivor.c"), "trade", engine="preload")
    totals = document["processes"][-1]["totals"]
    assert document["losses"] == {} and totals["unmatched_frees"] == 0
    assert totals["allocations"] >= 200000


@pytest.mark.parametrize("case, complete", [("spawn", True), ("raw-exec-in-fork", False)])
def test_preload_knows_how_children_have_ended(guest, case, complete):
    """Before Linux 6.15, only their parents can tell."""
    document, _ = guest.trace(guest.program("launcher.c"), case, engine="preload")
    assert document["complete"] == complete and document["processes"][-1]["ending"] == "exited"


@pytest.mark.parametrize("engine", ENGINES)
def test_bad_alloc_is_caught(guest, engine):
    document, output = guest.trace("env", "LD_PRELOAD=libjemalloc.so.2",
                                   guest.program("operators.cc"), "throw", engine=engine)
    process = document["processes"][-1]
    assert (output, marked(process), process["totals"]["failed"]) == ("caught 50\n", 50, 50)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_seccomp_filter_does_not_kill_the_target(guest, engine):
    document, _ = guest.trace(guest.program("sandboxed.c"), engine=engine)
    assert marked(only_process(document)) == 100


def test_a_target_outlives_its_killed_tracer(guest):
    printed = guest.attach(guest.program("ledger.c"), 2, 300, "wait", meanwhile="kill -9 $tracer")
    assert books(printed)["allocations"] > 500


def test_bench_counts_in_the_kernel_and_times_events(guest):
    [lookup] = json.loads(guest.shell(
        "heaptap bench /lib/*/libc.so.6 --filter find_single/ --min-time 1ms --format json"
    ))["benchmarks"]
    assert lookup["hits"] == 1 and lookup["MALLOC_CALLS"] >= 1
    timings = json.loads(guest.shell("heaptap bench --events --format json"))["benchmarks"]
    assert len(timings) == 4 and all(timing["p50"] for timing in timings)


def test_an_android_app_on_a_bare_system(guest):
    """No /tmp, BTF or tracefs, and no file but the app's; on arm64, tagged pointers."""
    app, *arguments = android.build_app(guest.tools)
    shutil.copy(app, "app")
    guest.shell(f"""
        mkdir /run/bare && cp -r . /usr/local/bin/heaptap /run/bare && cd /run/bare
        for file in /lib*/ld-linux* /lib/*/libc.so.6; do
            mkdir -p .$(dirname $file) && cp $file .$file
        done
        mkdir proc sys dev
        unshare -m sh -ec '
            mount -t proc proc proc; mount -t sysfs sysfs sys; mount -t devtmpfs dev dev
            mount -t tmpfs none sys/kernel/btf
            echo /{android.LIBC} >preload && mkdir etc && mv preload etc/ld.so.preload
            chroot . /heaptap run -o /trace.heap -- /app {" ".join(arguments)} </dev/null'
        cp trace.heap "$OLDPWD"
    """)
    android.assert_app_was_traced(report("trace.heap")["processes"][0])


@pytest.mark.parametrize("engine, flag", [("bpf", "-fomit-frame-pointer"),
                                          ("preload", "-fno-omit-frame-pointer")])
def test_frames_that_hold_sve_vectors(guest, engine, flag):
    if not guest.is_arm64:
        pytest.skip("SVE is arm64's")
    path = guest.program("vector_frames.c", "-march=armv8.2-a+sve", flag)
    process = only_process(guest.trace(path, engine=engine)[0])
    assert_stacks_are_whole(process)
    assert {tuple(functions(site)[:4]) for site in under(process, "with_saved_vectors")} == {
        ("allocate", "with_saved_vectors", "with_local_vector", "main")}
    assert total(under(process, "main"), "allocations") == 4


@pytest.mark.parametrize("engine", ENGINES)
def test_an_allocator_whose_entry_points_are_ifuncs(guest, engine):
    library = guest.program("ifunc_allocator.c", "-shared", "-fPIC", "-s")
    lives = guest.program("lives.c", "-Wl,--no-as-needed", str(library))
    assert marked(only_process(guest.trace(lives, "keep", 100, engine=engine)[0])) == 100

"""What is particular to the preload engine. Most other tests run under it too."""

import os
import pathlib
import shutil
import signal
import subprocess
import tempfile

import pytest

from harness import (HEAPTAP, PROGRAMS, execute, heaptap, needs_root, program, report, trace,
                     wait_until)
from preloading import marked, preload, survivor
from tracing import open_files

NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
ALLOCATORS = [None, "libjemalloc.so.2", "libtcmalloc_minimal.so.4", "libmimalloc.so.2"]


def with_allocator(library):
    return {**os.environ, "LD_PRELOAD": library} if library else None


def sites_by_stack(process):
    return sorted((repr(site["frames"]), site["stack_complete"], site["allocations"],
                   site["allocated_bytes"], site["live_bytes"], site["bytes_at_peak"],
                   site["temporary"]) for site in process["sites"])


@pytest.fixture
def public_folder():
    with tempfile.TemporaryDirectory() as name:
        os.chmod(name, 0o777)
        yield pathlib.Path(name)


@needs_root
@pytest.mark.parametrize("command", [
    ["jq", "-n", "[range(300) | {id: ., text: tostring}] | length"],
    ["sqlite3", ":memory:", "SELECT upper(hex(1234)) ORDER BY 1"],
    ["survivor", "stacks"],
], ids=lambda command: command[0])
def test_both_engines_give_the_same_answer(command):
    command = [survivor() if word == "survivor" else word for word in command]
    [ours], [theirs] = (trace(*command, engine=engine)[0]["processes"]
                        for engine in ("preload", "bpf"))
    assert ours["totals"] == theirs["totals"]
    assert ours["histograms"] == theirs["histograms"]
    if command[-1] != "stacks":  # a probe's copy ends with the signal's own stack
        assert sites_by_stack(ours) == sites_by_stack(theirs)


@needs_root
def test_our_thread_local_data_adds_nothing_to_the_totals():
    [ours], [theirs] = (trace(survivor(), "trade", engine=engine)[0]["processes"]
                        for engine in ("preload", "bpf"))
    assert ours["totals"]["allocated_bytes"] == theirs["totals"]["allocated_bytes"]


@pytest.mark.parametrize("case", ["auxv", "close", "deep", "errno", "stacks", "threads"])
def test_survives(case):
    profile, _ = preload(survivor(), case)
    [process] = profile["processes"]
    assert profile["complete"] and marked(process) == 1000
    assert all(site["stack_complete"] for site in process["sites"])


def test_each_of_many_threads_has_its_totals_and_its_last_name():
    [process] = preload(survivor(), "threads")[0]["processes"]
    churned = [thread for thread in process["threads"] if thread["name"] == "churned"]
    assert [thread["allocations"] for thread in churned] == [1] * 1000


def test_addresses_that_pass_between_threads_stay_in_order():
    tunables = "glibc.malloc.arena_max=1:glibc.malloc.tcache_count=0"
    profile, _ = preload(survivor(), "trade", env={**os.environ, "GLIBC_TUNABLES": tunables})
    totals = profile["processes"][0]["totals"]
    assert profile["losses"] == {} and totals["unmatched_frees"] == 0
    assert totals["allocations"] >= 200000 and totals["live_blocks"] <= 8 + 4
    assert totals["peak_bytes"] <= (8 + 4) * 8000 + 4 * 1024


def test_forks_of_a_threaded_program_each_have_their_own_counts():
    profile, _ = preload(survivor(), "forks")
    assert profile["complete"]
    assert sorted(map(marked, profile["processes"])) == [0] * 8 + [3] * 12 + [1000]


def test_a_second_libc_is_out_of_reach_and_that_is_told():
    profile, _ = preload(survivor(), "second-libc")
    assert not profile["complete"] and profile["losses"] == {"entry_unprobed": 1}


def test_a_program_that_forbids_itself_the_clock_runs_on_uncounted():
    profile, _ = preload(survivor(), "no-clock")
    assert not profile["complete"] and marked(profile["processes"][0]) == 1000


@pytest.mark.parametrize("library", ALLOCATORS[:2])
def test_the_program_sees_its_own_environment_and_descriptors(library):
    script = "env | grep -v '^_='; ls /proc/self/fd; ldd /bin/true | cut -d'(' -f1"
    options = {"env": with_allocator(library)}
    assert (preload("sh", "-c", script, **options)[1].stdout
            == execute("sh", "-c", script, **options).stdout)


@pytest.mark.parametrize("library", ALLOCATORS)
def test_no_allocator_function_appears_or_disappears(library):
    options = {"env": with_allocator(library)}
    assert (preload(survivor(), "extensions", **options)[1].stdout
            == execute(survivor(), "extensions", **options).stdout)


@pytest.mark.parametrize("sanitizer", ["address", "thread", "leak"])
def test_a_sanitized_program_is_counted(sanitizer):
    profile, result = preload("setarch", "-R", survivor(f"-fsanitize={sanitizer}"), "threads",
                              flags=["--quiet"])
    process = profile["processes"][-1]
    assert (process["allocator"], marked(process), result.stderr) == ("sanitizer", 1000, "")


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSEGV])
def test_the_profile_of_a_child_that_is_killed_is_whole(number):
    profile, _ = preload("sh", "-c", f"{survivor()} crash {number:d}; true")
    [child] = [each for each in profile["processes"] if marked(each)]
    assert profile["complete"] and marked(child) == 1000
    assert (child["ending"], child["end_code"]) == ("killed", number)
    assert all(site["stack_complete"] for site in child["sites"])


def test_a_signal_handler_may_exit_in_the_middle_of_a_call():
    profile, _ = preload("sh", "-c", f"for _ in 1 2 3 4 5 6; do {survivor()} alarm; done; true")
    assert profile["complete"]
    assert [each["end_code"] for each in profile["processes"][1:]] == [signal.SIGALRM] * 6


def start_server(spawn):
    tracer = spawn(HEAPTAP, "run", "--engine", "preload", "--quiet", "-o", "trace.heap", "--",
                   survivor(), "serve", stderr=subprocess.PIPE)
    return tracer, int(tracer.stdout.readline())


def ask(tracer):
    print(file=tracer.stdin, flush=True)
    assert tracer.stdout.readline() == "done\n"


def test_the_target_runs_on_in_silence_when_heaptap_is_killed(spawn):
    tracer, _ = start_server(spawn)
    ask(tracer)
    tracer.kill()
    tracer.wait()
    ask(tracer)
    ask(tracer)
    tracer.stdin.close()
    assert tracer.stderr.read() == ""


def test_the_target_runs_on_while_heaptap_is_stopped_and_the_loss_is_told(spawn):
    tracer, _ = start_server(spawn)
    tracer.send_signal(signal.SIGSTOP)
    wait_until(lambda: "T (stopped)" in pathlib.Path(f"/proc/{tracer.pid}/status").read_text())
    ask(tracer)
    tracer.send_signal(signal.SIGCONT)
    tracer.stdin.close()
    assert tracer.wait() == 0 and "ld.so" not in tracer.stderr.read()
    profile = report("trace.heap")
    assert not profile["complete"] and 0 < marked(profile["processes"][0]) < 200000


def test_a_process_outside_the_trace_is_not_served(spawn):
    tracer, _ = start_server(spawn)
    own = open_files(tracer.pid)
    rows = [line.split() for line in pathlib.Path("/proc/net/unix").read_text().splitlines()]
    [address] = {row[7][1:] for row in rows
                 if len(row) == 8 and f"socket:[{row[6]}]" in own.values()}
    library = next(link for link, name in own.items() if "heaptap-library" in name)
    execute(survivor(), "churn", env={"LD_PRELOAD": library, "HEAPTAP_PRELOAD": address + "0" * 32})
    tracer.stdin.close()
    assert tracer.wait() == 0
    assert len(report("trace.heap")["processes"]) == 1


@pytest.mark.parametrize("seed", range(3))
def test_a_target_that_writes_over_its_ring_harms_nobody(seed):
    profile, _ = preload(survivor(), "scribble", seed)
    assert not profile["complete"] and profile["processes"][0]["end_code"] == 0


def under_musl_by_glibc_s_name():
    loader = pathlib.Path("ld-linux.so.2").absolute()
    loader.symlink_to(next(pathlib.Path("/lib").glob("ld-musl-*")))
    return program("ledger.c", f"-Wl,--dynamic-linker={loader}", compiler="musl-gcc")


UNPRELOADABLE = {
    "linked statically": lambda: survivor("-static"),
    "other than glibc": lambda: program("ledger.c", compiler="musl-gcc"),
    "a libc other": under_musl_by_glibc_s_name,
}


@pytest.mark.parametrize("reason", UNPRELOADABLE)
def test_a_program_that_takes_no_library_is_refused_or_listed(reason):
    target = UNPRELOADABLE[reason]()
    pathlib.Path("script").write_text(f"#!{target}\n")
    os.chmod("script", 0o755)
    for command in (target, "./script"):
        assert reason in heaptap("run", "--engine", "preload", "--", command, status=125).stderr
    profile, result = preload("sh", "-c", f"{target} 0 0; true")
    [untraced] = [each for each in profile["processes"] if each["totals"]["allocations"] is None]
    assert not profile["complete"] and str(target) in untraced["command"]
    assert reason in result.stderr


def test_a_malloc_in_the_program_itself_is_explained():
    target = survivor("-l:libjemalloc_pic.a", "-lm")
    result = heaptap("run", "--engine", "preload", "--", target, "churn", status=125)
    assert "malloc of its own" in result.stderr


@needs_root
def test_an_unprivileged_user_gets_this_engine_and_needs_no_tmp(public_folder):
    tool, target = (shutil.copy(each, public_folder) for each in (HEAPTAP, survivor()))
    setuid = shutil.copy("/usr/bin/id", public_folder)
    os.chmod(setuid, 0o4755)
    result = execute(*NOBODY, tool, "run", "-o", "out.heap", "--", "sh", "-c",
                     f"{target} churn; {setuid} -u", cwd=public_folder,
                     env={"PATH": os.defpath, "TMPDIR": "/nonexistent"})
    profile = report(public_folder / "out.heap")
    assert "--engine preload" in result.stderr and "setuid" in result.stderr
    assert profile["engine"] == "preload"
    assert 1000 in [marked(each) for each in profile["processes"] if each["allocator"] == "glibc"]
    assert sorted(os.listdir(public_folder)) == ["heaptap", "id", "out.heap", "survivor"]


@needs_root
def test_stacks_pass_through_our_hooks_and_leave_them_out(public_folder):
    tool, target = (shutil.copy(each, public_folder) for each in (HEAPTAP, program("launcher.c")))
    execute(*NOBODY, tool, "run", "-o", "out.heap", "--", target, "seven-ways", cwd=public_folder)
    sites = report(public_folder / "out.heap")["processes"][0]["sites"]
    assert sites and all(site["stack_complete"] for site in sites)
    assert not [frame for site in sites for frame in site["frames"] if "memfd" in frame["module"]]


@needs_root
def test_a_descendant_is_followed_to_another_user(public_folder):
    profile, _ = preload(*NOBODY, shutil.copy(program("launcher.c"), public_folder), "spawn")
    assert profile["complete"] and marked(profile["processes"][-1]) == 1000


@pytest.mark.parametrize("library", ALLOCATORS)
def test_estimates_are_near_the_truth(library):
    sample = 64 * 1024
    profile, _ = preload(survivor(), "three-sizes", flags=["--sample", sample],
                         env=with_allocator(library))
    [process] = profile["processes"]
    assert profile["estimated"] and profile["losses"] == {}
    truths = {"tiny": 2 * 3000000 * 24, "medium": 2 * 100000 * 1000, "large": 2 * 1000 * 100000}
    for name, truth in truths.items():
        estimate = sum(site["allocated_bytes"] for site in process["sites"]
                       if site["frames"] and site["frames"][0]["function"] == name)
        assert abs(estimate - truth) < 6 * (truth * sample) ** 0.5, name
    truth = sum(truths.values())
    assert abs(process["totals"]["allocated_bytes"] - truth) < 6 * (truth * sample) ** 0.5
    assert process["totals"]["live_bytes"] < 10 * sample


def test_a_sampled_region_has_only_sums():
    target = program("regions.c", PROGRAMS / "regions_library.c")
    profile, result = preload(target, flags=["--sample", "1K"])
    regions = profile["processes"][0]["regions"]
    assert regions and "outer" in result.stderr
    for region in regions:
        assert set(region["peak_bytes"].values()) == {None}
        assert region["frees"]["max"] is None and region["frees"]["sum"] >= 0


def test_a_limit_on_the_size_of_files_leaves_room_for_the_rings():
    execute("prlimit", f"--fsize={100 << 20}", HEAPTAP, "run", "--engine", "preload", "-o",
            "trace.heap", "--", survivor(), "threads")
    assert marked(report("trace.heap")["processes"][0]) == 1000


def test_past_the_memory_cap_calls_are_still_counted_and_the_loss_is_told():
    profile, _ = preload("jq", "-n", "[range(300000) | tostring] | length",
                         flags=["--max-memory", "4M"])
    assert not profile["complete"] and profile["processes"][0]["totals"]["allocations"] > 300000

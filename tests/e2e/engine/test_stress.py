"""Under stress the target is unharmed, and counts are exact or the report says otherwise."""

import os
import pathlib
import random
import resource
import signal
import subprocess
import time

import pytest

import harness
from harness import HEAPTAP, attach, execute, heaptap, needs_root, program, trace, wait_until
from tracing import (Server, all_marked, finish, marked, needs_grandchildren, only_process,
                     open_perf_events, stopped, takes_traps)

pytestmark = needs_root


class Scene(Server):
    """A running programs/stress.c."""

    def __init__(self, spawn, name, number, *launcher, **options):
        self.process = spawn(*launcher, program("stress.c"), name, number, **options)
        self.pid = int(self.process.stdout.readline())

    def step(self):
        self.do("")

    def was_unharmed(self):
        print(file=self.process.stdin, flush=True)
        return self.process.stdout.readline() == "unharmed\n"


def play(scene, number, *flags):
    return trace(program("stress.c"), scene, number, flags=flags)[0]


def flood_notices():
    """Every heaptap on the machine may lose notices, so a test that calls this runs alone."""
    execute(program("stress.c"), "flood")


def definitions_of(pid):
    script = "mount -t tracefs none /sys/kernel/tracing; cat /sys/kernel/tracing/uprobe_events"
    lines = execute("unshare", "-m", "sh", "-c", script).stdout.splitlines()
    return [line for line in lines if f"_{pid}_" in line]


def test_500_threads_are_at_work_when_the_process_exits():
    assert marked(only_process(play("crowd", 500))) == 500 * 20


def test_one_of_many_threads_execs():
    report = play("crowd-execs", 100)
    assert report["complete"] and all_marked(report) == [100 * 20, 7]


def test_children_are_killed_at_any_age():
    report = play("brood", 200)
    assert report["complete"], report["losses"]
    assert sorted(filter(None, all_marked(report))) == [5] * 50 + [7] * 50


def test_a_program_that_its_loader_refuses_keeps_its_exit_status():
    execute("cp", program("early_library.c", "-shared", "-fPIC"), "libgone.so")
    execute("gcc", "-o", "broken", "-D_GNU_SOURCE", harness.PROGRAMS / "stress.c",
            "-Wl,--no-as-needed", "./libgone.so")
    os.remove("libgone.so")
    heaptap("run", "-q", "--", "./broken", status=127)


def test_a_longjmp_out_of_malloc_is_told_from_a_hook_that_allocates():
    library = program("escape.c", "-DLIBRARY", "-shared", "-fPIC")
    escaper = program("escape.c", str(library), "-Wl,-z,now")
    assert marked(only_process(trace(escaper)[0])) == 1
    assert marked(only_process(trace(escaper, "same depth")[0])) == 1
    # From further down, with the old frame intact, the next call looks like one by the hook.
    assert trace(escaper, "deeper")[0]["losses"] == {"result_unread": 1}


@pytest.mark.alone
def test_very_many_mappings():
    assert marked(only_process(play("mappings", 20000, "--max-memory", "32M"))) == 20000


@pytest.mark.alone
def test_a_stopped_heaptap_on_a_busy_machine_loses_only_stacks(spawn):
    scene = Scene(spawn, "batches", 50)
    tracer = attach(spawn, scene.pid, "--max-memory", "4M")
    with stopped(tracer):
        flood_notices()
        scene.step()
    report = finish(tracer)
    process = only_process(report)
    assert marked(process) == marked(process, "free") == 50_000
    assert report["losses"]["record_dropped"] > 0
    assert sum(site["live_blocks"] for site in process["sites"]) == process["totals"]["live_blocks"]


@pytest.mark.alone
def test_a_fork_among_lost_notices_is_owned_up_to(spawn):
    server = Server(spawn)
    tracer = attach(spawn, server.pid)
    with stopped(tracer):
        flood_notices()
        server.do("worker")
    assert not finish(tracer)["complete"]


@pytest.mark.parametrize("floods", [False, pytest.param(True, marks=pytest.mark.alone)])
def test_an_allocator_is_loaded_while_heaptap_is_stopped(spawn, floods):
    scene = Scene(spawn, "loads-allocator", 100, HEAPTAP, "run", "-qo", "trace.heap", "--")
    with stopped(scene.process):
        if floods:
            flood_notices()
        scene.step()
    scene.process.communicate(timeout=60)
    assert harness.report("trace.heap")["losses"] == {"joined_late": 1}


def test_an_allocator_that_finds_no_descriptor_left(spawn):
    scene = Scene(spawn, "loads-allocator", 100, HEAPTAP, "run", "-qo", "trace.heap", "--")
    _, hard = resource.prlimit(scene.process.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(scene.process.pid, resource.RLIMIT_NOFILE, (20, hard))
    scene.step()
    resource.prlimit(scene.process.pid, resource.RLIMIT_NOFILE, (hard, hard))
    scene.process.communicate(timeout=60)
    assert not harness.report("trace.heap")["complete"]


@pytest.mark.parametrize("ends", [False, True])
def test_the_oldest_threads_leave_while_heaptap_is_stopped(spawn, ends):
    scene = Scene(spawn, "elders-leave", 100)
    tracer = attach(spawn, scene.pid)
    with stopped(tracer):
        scene.step()
        scene.step()
        if ends:
            scene.process.communicate(timeout=60)
    report = finish(tracer, stop=None if ends else signal.SIGINT)
    assert report["losses"] == {"not_followed": 1}


def test_the_oldest_threads_leave_while_heaptap_runs(spawn):
    scene = Scene(spawn, "elders-leave", 100)
    tracer = attach(spawn, scene.pid)
    before = open_perf_events(tracer.pid)
    scene.step()
    # Fewer events are open only once every thread that is left has its own.
    wait_until(lambda: open_perf_events(tracer.pid) < before - 10)
    scene.step()
    assert marked(only_process(finish(tracer))) == 100


def await_fresh_checkpoint():
    for _ in range(3):  # the first ones may have been under way already
        pathlib.Path("trace.heap").unlink(missing_ok=True)
        wait_until(lambda: os.path.exists("trace.heap"))


@needs_grandchildren
def test_a_commands_oldest_threads_leave_while_heaptap_is_stopped(spawn):
    scene = Scene(spawn, "elders-leave", 100, HEAPTAP, "run", "-qo", "trace.heap",
                  "--checkpoint", "10ms", "--")
    await_fresh_checkpoint()
    with stopped(scene.process):
        scene.step()
        scene.step()
        # pthread_exit() loads a library, for which the main thread waits a while.
        wait_until(lambda: "zombie" in pathlib.Path(f"/proc/{scene.pid}/status").read_text())
    await_fresh_checkpoint()
    assert not harness.report("trace.heap")["losses"]
    scene.process.communicate(timeout=60)
    assert marked(only_process(harness.report("trace.heap"))) == 100


def test_the_overhead_limit_sees_threads_that_serve_one_request_each(spawn):
    scene = Scene(spawn, "batches", 1_000_000)
    tracer = attach(spawn, scene.pid, "--stacks", "none", limit=3)
    print(file=scene.process.stdin, flush=True)
    assert finish(tracer, stop=None)["stop_reason"] == "overhead"


@pytest.mark.alone
def test_the_overhead_limit_sees_threads_that_outnumber_the_cpus(spawn):
    scene = Scene(spawn, "stampede", 60 * os.cpu_count(), start_new_session=True)
    tracer = attach(spawn, scene.pid, "--stacks", "none", limit=3)
    assert finish(tracer, stop=None)["stop_reason"] == "overhead"


def test_attaching_again_and_again_leaves_nothing_behind(spawn):
    scene = Scene(spawn, "busy", 5)
    for _ in range(3):
        tracer = attach(spawn, scene.pid, "--max-memory", "32M", "--quiet")
        assert definitions_of(tracer.pid)
        finish(tracer)
        assert not definitions_of(tracer.pid) and not takes_traps(scene.pid)
    assert scene.was_unharmed()


@pytest.mark.parametrize("seed", range(3))
def test_heaptap_is_killed_at_a_random_moment(spawn, seed):
    scene = Scene(spawn, "busy", 0, HEAPTAP, "run", "-o", "trace.heap", "--checkpoint", "1ms",
                  "--max-memory", "32M", "--", stderr=subprocess.DEVNULL)
    wait_until(lambda: os.path.exists("trace.heap"))
    time.sleep(random.Random(seed).random() / 5)
    scene.process.kill()
    scene.process.wait()
    wait_until(lambda: not takes_traps(scene.pid))
    assert scene.was_unharmed()
    assert harness.report("trace.heap")["processes"]
    # A draft is whole by the time that it has a name.
    assert all(harness.report(name) for name in os.listdir())
    heaptap("doctor", status=None)
    assert not definitions_of(scene.process.pid)


def test_the_proc_of_another_namespace_is_refused():
    result = execute("unshare", "-pf", HEAPTAP, "run", "--", "true", status=125)
    assert "--mount-proc" in result.stderr

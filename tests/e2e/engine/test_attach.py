"""`heaptap attach` on processes that are already running."""

import os
import pathlib
import shutil
import signal
import subprocess
import sys

import pytest

import harness
from harness import HEAPTAP, attach, execute, heaptap, needs_root, program
from serving import start_service
from tracing import (LIBRARIES, Server, all_marked, children, finish, marked, only_process,
                     takes_traps)

pytestmark = needs_root


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_counts_from_the_attach_to_the_signal(spawn, stop):
    server = Server(spawn)
    server.do("keep")
    tracer = attach(spawn, server.pid)
    server.do("keep")
    server.do("thread")
    report = finish(tracer, stop=stop)
    process = only_process(report)
    assert (process["pid"], marked(process), process["ending"]) == (server.pid, 200, "running")
    assert report["stop_reason"] == "interrupted"
    assert process["overhead_seconds"] > 0
    assert not takes_traps(server.do("keep"))


def test_by_name_for_a_time(spawn):
    name = f"named{os.getpid()}"
    server = Server(spawn, path=shutil.copy(program("prefork.c"), f"./{name}"))
    server.do("worker")
    result = heaptap("attach", name, "--duration", "200ms")
    assert name in result.stdout
    report = harness.report(f"heaptap.{name}.{server.pid}.heap")
    assert (report["stop_reason"], len(report["processes"])) == ("duration", 2)


def test_the_time_to_place_the_probes_is_no_part_of_the_duration(spawn):
    service = start_service(spawn)
    execute("strace", "-o", os.devnull, "-e", "inject=perf_event_open:delay_enter=100ms:when=10+",
            HEAPTAP, "attach", service.pid, "--duration", "200ms", "-o", "trace.heap")
    process = only_process(harness.report("trace.heap"))
    assert process["start_seconds"] == 0 and process["totals"]["allocations"] > 70


def test_by_the_name_of_a_script(spawn):
    script = pathlib.Path(f"service{os.getpid()}.py")
    script.write_text("print(flush=True); input()")
    service = spawn(sys.executable, "-u", script.absolute())
    spawn("tail", "-f", script)
    service.stdout.readline()
    assert f"(pid {service.pid})" in heaptap("attach", script, "--duration", "1ms").stderr


def test_existing_and_new_workers(spawn):
    server = Server(spawn)
    old = server.do("worker")
    tracer = attach(spawn, server.pid)
    server.do("keep")
    new = server.do("worker")
    server.do("keep")
    counts = {process["pid"]: marked(process) for process in finish(tracer)["processes"]}
    assert counts == {server.pid: 200, old: 200, new: 100}


def test_the_target_execs(spawn):
    server = Server(spawn)
    tracer = attach(spawn, server.pid)
    server.do("keep")
    server.do("exec")
    before, after = finish(tracer)["processes"]
    assert (marked(before), before["ending"]) == (100, "exec")
    assert (marked(after), after["pid"]) == (0, server.pid)


def test_the_target_is_killed(spawn):
    server = Server(spawn)
    tracer = attach(spawn, server.pid)
    server.do("keep")
    server.process.kill()
    report = finish(tracer, stop=None)
    process = only_process(report)
    assert (marked(process), report["stop_reason"]) == (100, "target_ended")
    assert (process["ending"], process["end_code"]) == ("killed", signal.SIGKILL)


def test_two_heaptaps_on_one_process(spawn):
    server = Server(spawn)
    first = attach(spawn, server.pid, profile="first.heap")
    server.do("keep")
    second = attach(spawn, server.pid, profile="second.heap")
    server.do("keep")
    assert marked(only_process(finish(first, "first.heap"))) == 200
    server.do("keep")
    server.do("keep")
    assert marked(only_process(finish(second, "second.heap"))) == 300


def test_two_heaptaps_on_two_processes_keep_apart(spawn):
    one, other = Server(spawn), Server(spawn)
    first = attach(spawn, one.pid, profile="first.heap")
    second = attach(spawn, other.pid, profile="second.heap")
    for server in one, other, other:
        server.do("keep")
    assert marked(only_process(finish(first, "first.heap"))) == 100
    assert marked(only_process(finish(second, "second.heap"))) == 200


@pytest.mark.parametrize("upgraded", [False, True])
def test_libc_is_gone_from_the_disk(spawn, upgraded):
    libc = pathlib.Path(shutil.copy(LIBRARIES / "libc.so.6", os.getcwd()))
    server = Server(spawn, "env", f"LD_LIBRARY_PATH={libc.parent}")
    libc.unlink()
    if upgraded:
        shutil.copy(LIBRARIES / "libjemalloc.so.2", libc)
    tracer = attach(spawn, server.pid)
    server.do("keep")
    process = only_process(finish(tracer))
    assert (process["allocator"], marked(process)) == ("glibc", 100)


def test_a_container_with_its_own_root_and_libc(spawn):
    pathlib.Path("root/lib").mkdir(parents=True)
    shutil.copy("/lib/ld-musl-x86_64.so.1", "root/lib")
    shutil.copy(program("prefork.c", compiler="musl-gcc"), "root")
    server = Server(spawn, "unshare", "-mpf", "--kill-child", "--root=root", path="/prefork")
    (pid,) = children(server.process.pid)
    server.do("worker")
    tracer = attach(spawn, pid)
    server.do("keep")
    report = finish(tracer)
    assert server.pid == 1 and report["processes"][0]["pid"] == pid
    assert report["complete"] and all_marked(report) == [100, 100]
    assert report["processes"][0]["allocator"] == "musl"


def test_heaptap_inside_the_targets_namespace(spawn):
    server = Server(spawn, "unshare", "-pf", "--mount-proc", "--kill-child")
    (pid,) = children(server.process.pid)
    tracer = spawn("nsenter", "-t", pid, "-p", "-m", f"-w{os.getcwd()}", HEAPTAP, "attach", 1,
                   "-o", "trace.heap", stderr=subprocess.PIPE)
    assert tracer.stderr.readline().startswith("heaptap: tracing")
    server.do("keep")
    execute("kill", "-INT", *children(tracer.pid))
    process = only_process(finish(tracer, stop=None))
    assert (process["pid"], marked(process)) == (1, 100)


def test_a_stopped_process_stays_stopped(spawn):
    server = Server(spawn)
    server.process.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, server.pid, os.WSTOPPED)
    tracer = attach(spawn, server.pid)
    assert "T (stopped)" in pathlib.Path(f"/proc/{server.pid}/status").read_text()
    server.process.send_signal(signal.SIGCONT)
    server.do("keep")
    assert marked(only_process(finish(tracer))) == 100

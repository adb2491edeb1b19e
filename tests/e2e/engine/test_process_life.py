"""`heaptap run` follows processes through their whole lives, and leaves them as they would be."""

import os
import pathlib
import shutil
import signal
import tempfile

import pytest

import harness
from harness import HEAPTAP, execute, heaptap, needs_root, program, trace
from tracing import all_marked, marked, only_process, server_under_run

NOBODY = 65534


def play(scene, number=0, **options):
    report, _ = trace(program("lives.c"), scene, number, **options)
    assert report["complete"], report["losses"]
    return report


def test_fork_starts_an_empty_heap(engine):
    parent, child = play("fork", engine=engine)["processes"]
    assert (marked(parent), marked(parent, "free")) == (100, 1)
    assert (marked(child), marked(child, "free")) == (200, 0)
    assert (parent["totals"]["unmatched_frees"], child["totals"]["unmatched_frees"]) == (0, 1)
    assert (child["origin"], child["parent_pid"]) == ("fork", parent["pid"])


@pytest.mark.parametrize("scene", ["exec", "exec-in-thread"])
def test_exec_starts_a_new_entry(engine, scene):
    before, after = play(scene, engine=engine)["processes"]
    assert (marked(before), marked(after)) == (100, 200)
    assert before["pid"] == after["pid"]
    assert before["ending"] == "exec"
    assert after["command"].endswith("lives keep 200")


def test_fork_and_exec_from_a_thread(engine):
    assert all_marked(play("fork-in-thread", engine=engine)) == [100, 0, 200]


@pytest.mark.parametrize("scene", ["spawn", "vfork"])
def test_a_child_on_shared_memory_counts_as_its_parent(engine, scene):
    assert all_marked(play(scene, engine=engine)) == [100, 200]


def test_a_daemon_is_waited_for(engine):
    assert all_marked(play("daemon", engine=engine, status=7)) == [0, 0, 300]


def test_the_leader_exits_first(engine):
    assert all_marked(play("leader-exits", engine=engine)) == [300]


def test_short_threads_leave_no_false_faults(engine):
    process = only_process(play("threads", 300, engine=engine))
    assert marked(process) == marked(process, "free") == 3000
    assert process["totals"]["unmatched_frees"] == 0


def test_a_coroutine_moves_between_threads(engine):
    process = only_process(play("coroutine", 50, engine=engine))
    assert (marked(process), marked(process, "free")) == (1000, 999)


@pytest.mark.parametrize("number", [signal.SIGSEGV, signal.SIGABRT, signal.SIGKILL])
def test_a_killed_target_has_a_whole_report(engine, number):
    process = only_process(play("die", int(number), engine=engine, status=128 + number))
    assert (marked(process), process["ending"], process["end_code"]) == (100, "killed", number)


def test_a_shell_pipeline_keeps_its_streams_and_status(engine):
    script = f"{program('lives.c')} keep 300; tr a-z A-Z | cat; echo complaint >&2; exit 3"
    report, result = trace("sh", "-c", script, engine=engine, input="words\n", status=3)
    assert result.stdout == "WORDS\n"
    assert "complaint\n" in result.stderr
    assert report["complete"] and 300 in all_marked(report)


def test_no_children(engine):
    report, _ = trace(program("lives.c"), "fork", engine=engine, flags=["--no-children"])
    assert all_marked(report) == [100]


@pytest.mark.parametrize("command, status", [("./missing", 127), ("/etc/passwd", 126)])
def test_a_command_that_cannot_run(engine, command, status):
    result = heaptap("run", "--engine", engine, "--", command, status=status)
    assert command in result.stderr
    assert os.listdir() == []


def test_ctrl_c_reaches_the_command_and_gives_a_report(engine, spawn):
    server = server_under_run(spawn, "--engine", engine, start_new_session=True)
    server.do("keep")
    os.killpg(server.process.pid, signal.SIGINT)
    assert server.process.wait(60) == 128 + signal.SIGINT
    assert all_marked(harness.report("trace.heap")) == [100]


def test_sigterm_gives_a_report(engine, spawn):
    server = server_under_run(spawn, "--engine", engine)
    server.do("keep")
    server.process.terminate()
    assert server.process.wait(60) == 128 + signal.SIGTERM
    assert all_marked(harness.report("trace.heap")) == [100]


@needs_root
def test_the_target_enters_new_namespaces(engine):
    report, _ = trace("unshare", "-pf", "--mount-proc", program("lives.c"), "fork", engine=engine)
    assert report["complete"]
    assert all_marked(report)[-2:] == [100, 200]


@needs_root
def test_heaptap_inside_a_pid_namespace(engine):
    execute("unshare", "-pf", "--mount-proc", HEAPTAP, "run", "--engine", engine, "-o", "in.heap",
            "--", program("lives.c"), "fork")
    report = harness.report("in.heap")
    assert report["complete"] and all_marked(report) == [100, 200]
    assert all(process["pid"] < 50 for process in report["processes"])


@needs_root
def test_a_setuid_program_keeps_its_credentials():
    with tempfile.TemporaryDirectory() as folder:
        copy = pathlib.Path(shutil.copy(program("lives.c"), folder))
        os.chown(copy, NOBODY, NOBODY)
        copy.chmod(0o4755)
        report, result = trace(copy, "user")
        assert result.stdout == execute(copy, "user").stdout
    assert marked(only_process(report)) == 100

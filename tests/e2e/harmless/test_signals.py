"""`run` as a wrapper: it lives as long as its command, which gets each signal once."""

import os
import pathlib
import pty
import signal
import subprocess

import pytest

from harness import HEAPTAP, attach, execute, needs_root, program, report, wait_until
from tracing import Server, children, finish

PASSED_ON = [signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR2, signal.SIGALRM, signal.SIGWINCH,
             signal.SIGABRT, signal.SIGPWR, signal.SIGRTMIN + 3, signal.SIGTERM]
LAST = signal.SIGRTMAX
STATUS = 7


def command_line(engine, *wrapper):
    return [HEAPTAP, "run", "--engine", engine, "-q", "-o", "trace.heap", "--", *wrapper,
            program("signal_echo.c")]


def start(spawn, *command):
    tracer = spawn(*command, start_new_session=True)
    assert tracer.stdout.readline() == "ready\n"
    return tracer


def assert_arrives_once(output, pid, number):
    """Signals are passed on in order, so a second copy would come before LAST."""
    assert int(output.readline()) == number
    os.kill(pid, LAST)
    assert int(output.readline()) == LAST


def assert_ends_with_its_command(tracer):
    assert tracer.communicate(timeout=60)[0] == ""
    assert tracer.returncode == STATUS
    assert report("trace.heap")["processes"][-1]["end_code"] == STATUS


@pytest.mark.parametrize("send, wrapper", [(os.kill, []), (os.killpg, []), (os.killpg, ["setsid"])],
                         ids=["alone", "group", "group that the command left"])
def test_each_signal_arrives_once(spawn, engine, send, wrapper):
    tracer = start(spawn, *command_line(engine, *wrapper))
    for number in PASSED_ON:
        send(tracer.pid, number)
        assert_arrives_once(tracer.stdout, tracer.pid, number)
    assert_ends_with_its_command(tracer)


def test_only_one_process_is_found_by_heaptaps_name(spawn, engine):
    tracer = start(spawn, *command_line(engine))
    for child in children(tracer.pid):
        folder = pathlib.Path(f"/proc/{child}")
        wait_until(lambda: os.path.realpath(HEAPTAP) not in (folder / "maps").read_text())
        assert "heaptap" not in (folder / "comm").read_text() + (folder / "cmdline").read_text()


@needs_root
def test_as_the_first_process_of_a_container(spawn, engine):
    outer = start(spawn, "unshare", "--pid", "--kill-child", "--mount-proc", *command_line(engine))
    (first,) = children(outer.pid)
    for number in PASSED_ON:
        os.kill(first, number)
        assert_arrives_once(outer.stdout, first, number)
    assert_ends_with_its_command(outer)


def test_keys_and_a_hangup_of_the_terminal(spawn, engine):
    """The keys signal the whole job, but a hangup only the session's leader."""
    master, slave = pty.openpty()
    tracer = spawn("setsid", "sh", "-c", f'exec "$@" 9<>{os.ttyname(slave)}', "sh",
                   *command_line(engine))
    assert tracer.stdout.readline() == "ready\n"
    for key, number in (b"\x03", signal.SIGINT), (b"\x1c", signal.SIGQUIT):
        os.write(master, key)
        assert_arrives_once(tracer.stdout, tracer.pid, number)
    os.close(slave)
    os.close(master)
    assert_arrives_once(tracer.stdout, tracer.pid, signal.SIGHUP)
    assert_ends_with_its_command(tracer)


def test_a_slow_shutdown_is_saved_early_and_awaited(spawn, engine):
    tracer = start(spawn, *command_line(engine))
    tracer.terminate()
    wait_until(pathlib.Path("trace.heap").exists)
    tracer.terminate()
    wait_until(lambda: report("trace.heap")["stop_reason"] == "interrupted")
    assert [int(tracer.stdout.readline()) for _ in range(2)] == [signal.SIGTERM] * 2
    tracer.send_signal(signal.SIGUSR2)
    assert_arrives_once(tracer.stdout, tracer.pid, signal.SIGUSR2)
    with pytest.raises(subprocess.TimeoutExpired):
        tracer.wait(0.2)
    tracer.communicate(timeout=60)
    assert tracer.returncode == STATUS


@needs_root
def test_a_signal_while_heaptap_gets_ready_is_the_commands(spawn):
    tracer = spawn(*command_line("bpf")[:-1], "sleep", "60")
    wait_until(lambda: len(children(tracer.pid)) == 2)
    os.kill(children(tracer.pid)[0], signal.SIGTERM)
    assert tracer.wait(60) == 128 + signal.SIGTERM


@needs_root
def test_a_stray_signal_does_not_cost_an_attach_its_profile(spawn):
    tracer = attach(spawn, Server(spawn).pid)
    assert finish(tracer, stop=signal.SIGUSR2)["stop_reason"] == "interrupted"


def test_sigtstp_is_discarded_where_no_shell_could_continue_the_job(engine):
    result = execute("setsid", "--wait", HEAPTAP, "run", "--engine", engine, "-o", "trace.heap",
                     "--", "sh", "-c", "kill -TSTP 0; sleep 0.2; echo alive")
    assert result.stdout == "alive\n"

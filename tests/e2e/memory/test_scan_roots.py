"""What a scan takes for a root, and that it leaves its target alone."""

import json
import os
import pathlib
import signal
import subprocess
import time

import pytest

from books import scan
from harness import HEAPTAP, execute, heaptap, needs_root, program, wait_until
from root_places import assert_only_the_lost_is_lost, needs_registers, start_places, thread_states

PLACES = ["register", "red-zone", "stack", "thread-local", "below-signal-stack", "below-coroutine",
          "heap-coroutine", "sealed-mapping", "sealed-file", "shared-memory", "running-vector",
          "timer", "epoll"]


@needs_root
@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("flags", [pytest.param([], marks=needs_registers), ["--stop"]], ids=str)
def test_a_pointer_in_any_place_keeps_its_block(spawn, place, flags):
    assert_only_the_lost_is_lost(scan(start_places(spawn, place).pid, *flags))


@needs_root
def test_a_thread_id_that_looks_like_the_address_of_a_page_hides_no_root(spawn):
    script = 'echo 4094 >/proc/sys/kernel/ns_last_pid && "$0" stack; exit'
    wrapper = spawn("unshare", "--pid", "--kill-child", "sh", "-c", script,
                    program("root_places.c", "-Wl,-z,now"))
    assert wrapper.stdout.readline() == "ready\n"
    pid = wrapper.pid
    for _ in range(2):
        pid = int(pathlib.Path(f"/proc/{pid}/task/{pid}/children").read_text())
    assert any(line.endswith("\t4096") for line in status_of(pid, "NSpid"))
    wait_until(lambda: thread_states(pid) == {"S"})
    assert_only_the_lost_is_lost(scan(pid, "--stop"))


def test_without_registers_blocks_are_unsure(spawn):
    target = start_places(spawn, "register")
    without_bpf = ["setpriv", "--bounding-set=-bpf,-sys_admin"] if os.geteuid() == 0 else []
    result = execute(*without_bpf, HEAPTAP, "scan", target.pid, "--format", "json")
    found = json.loads(result.stdout)["processes"][0]["scan"]
    assert not found["lost_blocks"] and found["unsure_blocks"] == 2


def status_of(pid, *keys):
    return [line for thread in sorted(pathlib.Path(f"/proc/{pid}/task").iterdir())
            for line in (thread / "status").read_text().splitlines() if line.startswith(keys)]


def test_a_scan_wakes_no_thread_and_adds_no_page(spawn):
    target = start_places(spawn, "all")
    keys = ("voluntary", "nonvoluntary", "Rss")
    before = status_of(target.pid, *keys)
    scan(target.pid)
    assert status_of(target.pid, *keys) == before


def assert_wait_was_not_cut_short(target):
    print(file=target.stdin, flush=True)
    assert target.stdout.readline() == "epoll_wait gave 1\n"


@pytest.mark.parametrize("flags", [[], ["--stop"]], ids=str)
def test_a_blocked_epoll_wait_goes_on(spawn, flags):
    target = start_places(spawn, "epoll")
    scan(target.pid, *flags)
    assert_wait_was_not_cut_short(target)


def test_a_stopped_process_stays_stopped(spawn):
    target = start_places(spawn, "all")
    target.send_signal(signal.SIGSTOP)
    wait_until(lambda: thread_states(target.pid) == {"T"})
    assert_only_the_lost_is_lost(scan(target.pid, "--stop"))
    wait_until(lambda: thread_states(target.pid) == {"T"})


def start_slow_scan(spawn, *flags):
    """The target has a heap that takes a while. Returns once heaptap has opened its memory."""
    target = spawn("/usr/bin/python3", "-c",
                   "heap = b'x' * (400 << 20); print(flush=True); input(); print('on')")
    target.stdout.readline()
    scanner = spawn(HEAPTAP, "scan", target.pid, *flags, stderr=subprocess.PIPE)
    counters = pathlib.Path(f"/proc/{scanner.pid}/io")
    while int(counters.read_text().split()[1]) < 50 << 20:
        assert scanner.poll() is None
        time.sleep(0.001)
    scanner.send_signal(signal.SIGSTOP)
    return target, scanner


def test_the_target_runs_on_if_heaptap_is_killed(spawn):
    target, scanner = start_slow_scan(spawn, "--stop")
    assert thread_states(target.pid) == {"t"}
    scanner.kill()
    assert target.communicate("\n")[0] == "on\n"


def test_a_target_that_exits_meanwhile_is_an_error(spawn):
    target, scanner = start_slow_scan(spawn)
    target.kill()
    target.wait()
    scanner.send_signal(signal.SIGCONT)
    output, errors = scanner.communicate()
    assert scanner.returncode and not output and "exited" in errors


@needs_root
@pytest.mark.parametrize("flags", [[], ["--stop"]], ids=str)
def test_no_permission_is_an_error(spawn, flags):
    target = start_places(spawn, "stack")
    result = execute("setpriv", "--bounding-set=-all", HEAPTAP, "scan", target.pid, *flags,
                     status=1)
    assert "root" in result.stderr and not result.stdout


def test_stop_refuses_a_process_under_a_debugger(spawn):
    target = start_places(spawn, "stack")
    spawn("strace", "-o", "/dev/null", "-p", target.pid)
    wait_until(lambda: "TracerPid:\t0" not in status_of(target.pid, "TracerPid")[0])
    assert "is tracing it" in heaptap("scan", target.pid, "--stop", status=1).stderr

"""Saving and steering a trace: names, snapshots, checkpoints and job control."""

import os
import pathlib
import pty
import select
import signal
import stat
import subprocess

import pytest

from harness import HEAPTAP, heaptap, program, report, wait_until

BLOCK = 1_000_000


def start(spawn, engine, *flags):
    return spawn(HEAPTAP, "run", "--engine", engine, *flags, "--", program("on_demand.c"),
                 stderr=subprocess.PIPE)


def allocate(tracer):
    tracer.stdin.write(f"{BLOCK}\n")
    tracer.stdin.flush()
    assert tracer.stdout.readline() == f"{BLOCK}\n"


def blocks_in(profile):
    if not os.path.exists(profile):
        return None
    return report(profile)["processes"][0]["totals"]["live_bytes"] // BLOCK


def test_sigusr1_saves_numbered_snapshots(spawn, engine):
    tracer = start(spawn, engine, "-o", "long.heap")
    for number in (1, 2):
        allocate(tracer)
        tracer.send_signal(signal.SIGUSR1)
        assert f"long.{number}.heap" in tracer.stderr.readline()
    allocate(tracer)
    tracer.communicate()
    assert tracer.returncode == 0
    assert [blocks_in(f"long{n}.heap") for n in (".1", ".2", "")] == [1, 2, 3]
    sites = report("long.1.heap")["processes"][0]["sites"]
    assert [s["frames"][0]["function"] for s in sites if s["live_bytes"] == BLOCK] == ["main"]


def test_a_killed_heaptap_leaves_its_last_checkpoint(spawn, engine):
    tracer = start(spawn, engine, "-o", "long.heap", "--checkpoint", "200ms")
    allocate(tracer)
    allocate(tracer)
    wait_until(lambda: blocks_in("long.heap") == 2)
    tracer.kill()
    tracer.wait()
    allocate(tracer)
    assert blocks_in("long.heap") == 2


def test_the_default_profile_is_private_and_goes_to_the_sudo_user(engine):
    owner = 65534 if os.geteuid() == 0 else os.geteuid()
    heaptap("run", "--engine", engine, "--", "/bin/true",
            env={**os.environ, "SUDO_UID": str(owner), "SUDO_GID": str(owner)})
    (saved,) = pathlib.Path().iterdir()
    assert saved.name == f"heaptap.true.{report(saved)['processes'][0]['pid']}.heap"
    assert (saved.stat().st_uid, stat.S_IMODE(saved.stat().st_mode)) == (owner, 0o600)


def test_a_profile_that_cannot_be_saved_is_kept_elsewhere(spawn, engine, monkeypatch, tmp_path):
    (tmp_path / "gone").mkdir()
    (tmp_path / "spare").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "spare"))
    tracer = start(spawn, engine, "-o", "gone/long.heap")
    allocate(tracer)
    os.rmdir("gone")
    _, messages = tracer.communicate()
    (rescued,) = tmp_path.glob("spare/*/long.heap")
    assert tracer.returncode == 125 and str(rescued) in messages
    assert blocks_in(rescued) == 1


def test_quiet_prints_nothing(engine):
    assert heaptap("run", "--engine", engine, "--quiet", "--", "/bin/true").stderr == ""


@pytest.mark.parametrize("flags", [
    ["--stacks", "some"], ["--sample", "0"], ["--sample", "1M", "--stacks", "none"],
    ["--interval", "1h30"], ["--max-overhead", "5"], ["--dalvik-tags"], ["--colour"],
])
def test_a_bad_option_is_refused_before_the_command_runs(flags):
    result = heaptap("run", *flags, "--", "touch", "ran", status=125)
    assert flags[0] in result.stderr and len(result.stderr.splitlines()) <= 3
    assert os.listdir() == []


class Terminal:
    """An interactive shell on a terminal of its own."""

    def __init__(self):
        self.pid, self.fd = pty.fork()
        if self.pid == 0:
            os.execvp("bash", ["bash", "--norc", "--noediting", "+o", "history", "-i"])

    def type(self, keys, then_expect):
        os.write(self.fd, keys.encode())
        seen = b""
        while then_expect.encode() not in seen:
            assert select.select([self.fd], [], [], 30)[0], seen
            seen += os.read(self.fd, 4096)

    def close(self):
        os.close(self.fd)
        os.waitpid(self.pid, 0)


def test_ctrl_z_fg_and_ctrl_c_work_as_without_heaptap(engine):
    terminal = Terminal()
    try:
        terminal.type("stty -echo; echo $((6 * 7))\n", "42")
        terminal.type(f"{HEAPTAP} run --engine {engine} -o job.heap -- {program('on_demand.c')}\n"
                      f"{BLOCK}\n", str(BLOCK))
        terminal.type("\x1a", "Stopped")
        terminal.type(f"fg\n{BLOCK}\n", str(BLOCK))
        terminal.type("\x03", "job.heap")
        terminal.type("echo status $?\n", "status 130")
    finally:
        terminal.close()
    assert blocks_in("job.heap") == 2

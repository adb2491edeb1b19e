"""What cannot be traced gets one clear error with the next step, and nothing is lost."""

import os
import pathlib
import shutil
import tempfile

import pytest

import harness
from harness import HEAPTAP, execute, heaptap, needs_root, program
from tracing import Server, go_program, program32


def check_error(result, *words):
    """The message, then the next step."""
    assert len(result.stderr.splitlines()) == 2, result.stderr
    assert result.stderr.startswith("heaptap: ")
    assert all(str(word) in result.stderr for word in words), result.stderr
    assert not list(pathlib.Path().glob("*.heap*"))


def refused(target, *words):
    check_error(heaptap("attach", target, status=1), *words)


def test_no_such_pid():
    refused(2**22 + 1, "no process", 2**22 + 1)


def test_no_such_name():
    refused("no-such-program", "no process", "no-such-program")


def test_a_name_that_matches_several_trees(spawn):
    name = f"twin{os.getpid()}"
    path = shutil.copy(program("prefork.c"), f"./{name}")
    refused(name, Server(spawn, path=path).pid, Server(spawn, path=path).pid)


def test_a_kernel_thread():
    name = pathlib.Path("/proc/2/comm")
    if not name.exists() or name.read_text() != "kthreadd\n":
        pytest.skip("no kernel thread is visible in this pid namespace")
    refused(2, "kernel thread")


def test_a_zombie(spawn):
    child = spawn("true")
    os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
    refused(child.pid, "zombie")


@needs_root
def test_a_go_program(spawn):
    target = spawn(go_program())
    target.stdout.readline()
    refused(target.pid, "written in Go", "go tool pprof")


@needs_root
def test_a_checkpoint_has_no_zeros_for_a_go_child(spawn):
    tracer = spawn(harness.HEAPTAP, "run", "-q", "-o", "trace.heap", "--checkpoint", "100ms", "--",
                   "sh", "-c", '"$0"; true', go_program())
    tracer.stdout.readline()
    harness.wait_until(lambda: os.path.exists("trace.heap") and
                       len(harness.report("trace.heap")["processes"]) > 1)
    report = harness.report("trace.heap")
    assert not report["complete"] and report["processes"][-1]["totals"]["allocations"] is None
    tracer.communicate()


@needs_root
def test_a_32_bit_program(spawn):
    try:
        target = spawn(program32())
    except OSError:
        pytest.skip("this kernel runs no 32-bit programs")
    target.stdout.readline()
    refused(target.pid, "32-bit")
    assert "32-bit" in heaptap("run", "--", program32(), input="", status=None).stderr


@needs_root
@pytest.mark.parametrize("rights, advice", [
    (("--reuid=65534", "--regid=65534", "--clear-groups"), "sudo"),
    (("--bounding-set=-all", "--inh-caps=-all"), "CAP_"),
], ids=["user", "container"])
def test_missing_privileges(spawn, rights, advice):
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o777)
        weak = ["setpriv", *rights, shutil.copy(HEAPTAP, folder)]
        check_error(execute(*weak, "attach", Server(spawn).pid, status=1, cwd=folder), advice)
        check_error(execute(*weak, "run", "--engine", "bpf", "--", "touch", "ran", status=125,
                            cwd=folder), advice)
        assert os.listdir(folder) == ["heaptap"]


@needs_root
def test_a_kernel_without_uprobes(spawn):
    # Hides tracefs where it is mounted, and makes it unknown to the kernel.
    without = ["unshare", "-m", "sh", "-c", 'mount -t tmpfs none /sys/kernel && exec "$@"', "sh",
               "strace", "-o", os.devnull, "-e", "inject=fsopen:error=ENODEV", HEAPTAP]
    check_error(execute(*without, "attach", Server(spawn).pid, status=1), "no uprobes", "CONFIG_")


@pytest.mark.parametrize("path", ["missing/trace.heap", "/proc/trace.heap", "."])
def test_an_unwritable_output_is_found_before_the_command_runs(engine, path):
    result = heaptap("run", "--engine", engine, "-o", path, "--", "touch", "ran", status=125)
    check_error(result, path)
    assert not os.path.exists("ran")


@needs_root
def test_an_unwritable_output_is_found_before_attaching(spawn):
    check_error(heaptap("attach", Server(spawn).pid, "-o", "missing/x", status=1), "missing/x")


@needs_root
def test_a_disk_that_fills_loses_neither_the_old_profile_nor_the_new(engine, tmp_path):
    os.mkdir("small")
    script = (f"mount -t tmpfs -o size=64k none small && echo old > small/trace.heap && "
              f"TMPDIR={tmp_path} {HEAPTAP} run --engine {engine} -o small/trace.heap -- "
              "sh -c 'cat /dev/zero > small/filler'; echo $?; cat small/trace.heap; ls -A small")
    result = execute("unshare", "-m", "sh", "-c", script)
    assert result.stdout.split() == ["125", "old", "filler", "trace.heap"]
    assert "No space left" in result.stderr.split("allocations")[-1]
    (rescued,) = tmp_path.glob("heaptap-*/*.heap")
    assert str(rescued) in result.stderr
    assert harness.report(rescued)["processes"]

"""The preload engine follows every program that a command starts, or says that it has not."""

import pathlib
import re
import subprocess
import time

import pytest

from harness import HEAPTAP, execute, needs_root, program, report, wait_until
from heaps import with_other_glibc
from preloading import marked, preload, survivor


def launcher(*flags):
    return program("launcher.c", *flags)


def churners(profile):
    return [marked(each) for each in profile["processes"]].count(1000)


@pytest.mark.parametrize("glibc", [None, "2.31", "newest"])
def test_every_way_to_start_a_program_is_followed_with_no_environment(glibc):
    target = with_other_glibc("launcher.c", glibc) if glibc else launcher()
    profile, result = preload(target, "seven-ways", flags=["--quiet"])
    assert profile["complete"] and result.stderr == "" and churners(profile) == 7


def test_pidfd_spawn_is_followed_where_glibc_has_it_and_appears_nowhere_else():
    for glibc, children in (("2.41", 2), ("2.31", 0)):
        profile, _ = preload(with_other_glibc("launcher.c", glibc), "pidfds")
        assert profile["complete"] and churners(profile) == children


@pytest.mark.parametrize("glibc", ["2.31", "newest"])
def test_a_program_may_be_started_by_naming_its_loader(glibc):
    target = with_other_glibc("launcher.c", glibc)
    [loader] = re.findall(r"interpreter: (.*)]", execute("readelf", "-l", target).stdout)
    profile, _ = preload(loader, *["--inhibit-cache"] * 30, target, "churn")
    assert profile["complete"] and churners(profile) == 1
    assert all(site["stack_complete"] for site in profile["processes"][0]["sites"])


def test_a_constructor_that_runs_before_ours_has_its_own_environment():
    """In this glibc, libpthread's constructor has taken the first place."""
    library = with_other_glibc("early_setenv.c", "2.31", "-shared", "-fPIC", "-DLIBRARY")
    target = with_other_glibc("early_setenv.c", "2.31", "-Wl,--no-as-needed", library)
    assert preload(target, env={"A": "1"})[1].stdout == "A=1\nEARLY=1\n"


@pytest.mark.parametrize("ballast_mib, limit_mib", [(0, 5), (50, 57)])
def test_a_program_with_little_address_space_runs_and_is_listed(ballast_mib, limit_mib):
    target = launcher(f"-DBALLAST_MIB={ballast_mib}")
    profile, result = preload("prlimit", f"--as={limit_mib << 20}", target, "churn")
    assert profile["losses"] == {"untraced": 1} and "ulimit -v" in result.stderr


@pytest.mark.parametrize("case", ["exec-by-number", "execveat-by-number"])
def test_an_exec_by_its_number_is_followed(case):
    profile, _ = preload(launcher(), case)
    assert profile["complete"] and list(map(marked, profile["processes"])) == [0, 1000]


def test_a_program_that_is_out_of_reach_is_listed():
    assert preload(launcher(), "other-folder")[0]["losses"] == {"untraced": 1}


@pytest.mark.parametrize("case", ["raw-exec", "raw-exec-in-fork", "raw-child", "raw-wait",
                                  "raw-orphan", "wordexp", "burst"])
def test_a_short_program_that_is_started_without_libc_is_noticed(case):
    profile, result = preload(launcher(), case)
    assert sum(profile["losses"].values()) == 1 and not profile["complete"]
    assert "without libc" in result.stderr


def start_tracing(spawn, case):
    return spawn(HEAPTAP, "run", "--engine", "preload", "--quiet", "-o", "trace.heap", "--",
                 launcher(), case, stderr=subprocess.PIPE)


def test_one_that_is_still_running_when_the_trace_ends_is_listed(spawn):
    tracer = start_tracing(spawn, "raw-cat")
    print(file=tracer.stdin, flush=True)
    tracer.stdout.readline()
    tracer.terminate()
    tracer.wait()
    assert not report("trace.heap")["complete"]


@pytest.mark.parametrize("shells", range(1, 6))
def test_a_shell_that_is_starting_when_heaptap_is_killed_runs_in_silence(spawn, shells):
    tracer = start_tracing(spawn, "shells")
    for _ in range(shells):
        tracer.stdout.readline()
    time.sleep(0.0004 * shells)
    tracer.kill()
    pathlib.Path("enough").touch()
    assert tracer.stderr.read() == ""


def test_an_exec_without_libc_is_noticed_when_children_are_not_followed():
    flags = ["--no-children"]
    assert not preload(launcher(), "raw-exec", flags=flags)[0]["complete"]
    assert preload(launcher(), "raw-wait", flags=flags)[0]["complete"]


@pytest.mark.parametrize("prefix", [[], pytest.param(["unshare", "-pf"], marks=needs_root)])
def test_no_way_of_ending_through_libc_raises_doubt(prefix):
    assert preload(*prefix, launcher(), "endings")[0]["losses"] == {}


def test_a_leak_check_at_exit_raises_no_doubt():
    assert preload("setarch", "-R", launcher("-fsanitize=leak"), "churn")[0]["losses"] == {}


def test_a_debugger_s_waits_raise_no_doubt():
    profile, _ = preload("strace", "-fo/dev/null", "-enone", survivor(), "forks")
    assert profile["losses"] == {}


@needs_root
@pytest.mark.parametrize("shell", [False, True])
def test_go_leaves_the_trace_incomplete_only_if_it_starts_a_program(shell):
    def run(words):
        return preload(*(("sh", "-c", f"{words}; true") if shell else words.split()))

    assert run("go version")[0]["complete"]
    profile, result = run("go tool asm -V")
    assert not profile["complete"] and "programs without libc" in result.stderr


def test_a_thread_in_system_leaves_no_descriptor_to_others():
    untraced = execute(launcher(), "descriptors").stdout
    pathlib.Path("started").unlink()
    assert preload(launcher(), "descriptors")[1].stdout == untraced


def test_a_child_of_an_untraced_program_is_waited_for():
    profile, _ = preload("sh", "-c", f"{survivor('-static')} orphan; true")
    assert not profile["complete"] and pathlib.Path("orphan-ended").exists()


def test_children_that_heaptap_was_born_with_are_not_waited_for():
    execute("bash", "-c", f"exec {HEAPTAP} run --engine preload -- true 2> >(cat > log)")
    wait_until(lambda: "exited 0" in pathlib.Path("log").read_text())


def test_children_that_heaptap_was_born_with_are_no_strangers():
    execute("bash", "-c", f"sleep 0.1 & exec {HEAPTAP} run --engine preload -o trace.heap -- "
            "sh -c \"while test -e /proc/$!; do sleep 0.02; done\"")
    assert report("trace.heap")["complete"]

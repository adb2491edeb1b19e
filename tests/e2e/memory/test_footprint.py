"""Memory outside malloc's blocks: PSS, mappings, descriptors, unjoined threads and cgroups."""

import contextlib
import json
import os
import pathlib
import re
import secrets
import subprocess

import pytest

from cgroups import memory_cgroup
from harness import HEAPTAP, attach, execute, heaptap, needs_root, program, report
from heaps import MIB, explain, with_other_glibc

STEP = 128 << 10
STEPS_PER_MINUTE = 3000
RATE = pytest.approx(STEPS_PER_MINUTE * STEP, rel=0.25)
FORKING = ("copying", "copying_wide", "sharing")


@contextlib.contextmanager
def running(shape, steps, *grow, path=None, cgroup=None, launcher=()):
    """Gives the pid, once the first steps are taken."""
    enter = ("sh", "-c", 'echo $$ > "$0"; exec "$@"', cgroup / "cgroup.procs") if cgroup else ()
    command = [*enter, *launcher, path or program("footprint.c"), shape, str(steps), *grow]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        pids = [int(process.stdout.readline()) for _ in range(2 if shape in FORKING else 1)]
        yield process.pid if shape in FORKING else pids[0]


def explained(target):
    return json.loads(heaptap("explain", target, "--format", "json").stdout)


def kernel_bytes(pid, *keys):
    rollup = pathlib.Path(f"/proc/{pid}/smaps_rollup").read_text()
    return sum(int(re.search(rf"^{key}: +(\d+)", rollup, re.M)[1]) * 1024 for key in keys)


def make_database():
    if execute("stat", "-f", "-c", "%T", ".").stdout.strip() == "tmpfs":
        pytest.skip("the scratch folder is not on a disk")
    with open("store.db", "wb") as file:
        for _ in range(128):
            file.write(bytes(MIB))


@pytest.mark.parametrize("shape", ["copying", pytest.param("copying_wide", marks=needs_root)])
def test_pss_and_private_memory_are_the_kernels(shape):
    with running(shape, 256) as pid:
        document = explained(pid)
        members = document["processes"] + document["descendants"]
        assert len(document["processes"]) == 1 and len(members) == 3
        for member in members:
            memory = member["memory"]
            assert memory["pss_bytes"] == pytest.approx(
                kernel_bytes(member["pid"], "Pss"), rel=0.02)
            assert memory["private_bytes"] == pytest.approx(
                kernel_bytes(member["pid"], "Private_Clean", "Private_Dirty"), rel=0.02)
            assert memory["fork_shared_bytes"] == pytest.approx(96 * MIB, rel=0.03)
        assert document["tree"]["pss_bytes"] == pytest.approx((128 + 2 * 32) * MIB, rel=0.03)
        assert "3 running processes take" in heaptap("explain", pid).stdout


@pytest.mark.parametrize("shape, kind, name, mapped, held", [
    ("mapped", "memfd", "frame-*", 80, 0),
    ("mapped_and_open", "memfd", "frame-*", 80, 0),
    ("open", "memfd", "frame-*", 0, 80),
    ("deleted", "tmpfs", "/dev/shm/spool.*", 0, 80),
])
def test_shared_memory_counts_once_under_its_name(shape, kind, name, mapped, held):
    with running(shape, 80) as pid:
        memory = explain(pid)
        assert name in heaptap("explain", pid).stdout
    assert memory["descriptor_bytes"] == held * STEP
    groups = [group for group in memory["mappings"] + memory["descriptors"]
              if group["kind"] == kind]
    assert [(group["name"], group["count"]) for group in groups] == [(name, 80)]
    assert groups[0]["rss_bytes" if mapped else "bytes"] == 80 * STEP


@needs_root
def test_a_database_in_tmpfs_is_not_called_droppable():
    mount = 'mount -t tmpfs none "$PWD" && cd "$PWD" && truncate -s 128M store.db && exec "$@"'
    with running("database", 80, launcher=("unshare", "-m", "sh", "-c", mount, "sh")) as pid:
        assert explain(pid)["mappings"][0]["kind"] == "tmpfs"
        assert "cannot drop" in heaptap("explain", pid).stdout


@pytest.mark.parametrize("libc", ["own", "musl", "2.31", "newest"])
def test_only_threads_that_nobody_joined_are_counted(libc):
    path = (program("footprint.c", compiler="musl-gcc" if libc == "musl" else None)
            if libc in ("own", "musl") else with_other_glibc("footprint.c", libc))
    with running("unjoined", 40, path=path) as pid:
        # The kernel may merge the first stack with the mapping above it.
        assert explain(pid)["unjoined_threads"] in (39, 40)
        assert "never joined. Join them" in heaptap("explain", pid).stdout
    with running("joined", 1, path=path) as pid:
        assert explain(pid)["unjoined_threads"] == 0


GROWTH = {
    "unjoined": ("unjoined_threads", r"Thread stacks leak .* never joined"),
    "mapped": ("shared_bytes", r"Shared memory leaks .* the memfd frame-\*"),
    "open": ("descriptor_bytes", r"open descriptors grows .* the memfd frame-\*"),
    "database": ("file_bytes", r"cached pages of the file \S*store.db. That is no leak"),
    "buffers": ("shared_bytes", r"had mapped already. That stops at the mapping's size, 128 MiB"),
    "pool": (None, r""),
    "sharing": (None, r""),
}


@needs_root
@pytest.mark.alone  # a new thread waits for the kernel while other heaptaps remove their probes
def test_a_trace_names_each_cause_and_its_rate(spawn):
    make_database()
    with contextlib.ExitStack() as stack:
        tracers = {}
        for shape in [*GROWTH, "copying"]:
            pid = stack.enter_context(running(shape, 0, "grow"))
            tracers[shape] = attach(spawn, pid, "--duration", "6s", "--max-overhead", "none",
                                    profile=f"{shape}.heap")
        texts = {shape: tracer.communicate(timeout=90)[0] for shape, tracer in tracers.items()}
    for shape, (cause, sentence) in GROWTH.items():
        assert re.search(sentence, texts[shape]), texts[shape]
        for process in report(f"{shape}.heap")["processes"]:
            rates = {key.removesuffix("_per_minute"): rate
                     for key, rate in process["footprint_growth"].items()
                     if key.endswith("_per_minute") and rate and not key.startswith(("pss", "cg"))}
            right = pytest.approx(STEPS_PER_MINUTE, rel=0.25) if shape == "unjoined" else RATE
            assert rates == ({cause: right} if cause else {}), shape
    parent, *workers = report("copying.heap")["processes"]
    assert parent["footprint_growth"]["copied_bytes_per_minute"] == 0
    rates = [worker["footprint_growth"]["copied_bytes_per_minute"] for worker in workers]
    assert rates == [RATE] * 2
    assert re.search(r"Together the processes grow by .* since a fork", texts["copying"])
    assert report("database.heap")["processes"][0]["growth"]["rss_bytes_per_minute"] == 0
    assert texts["unjoined"].split("\n\n")[1].startswith("  Thread stacks leak")
    assert max(text.count("\n") for text in texts.values()) <= 40
    for shape in ("unjoined", "mapped", "open", "copying"):
        assert not re.search("No site grows|[Nn]othing grows|does not grow", texts[shape]), shape


def test_explain_watches_the_descendants_too():
    shell = ("sh", "-c", 'echo $$; exec 3<&0; "$@" <&3 & wait', "sh")
    with running("open", 0, "grow", launcher=shell) as parent:
        text = heaptap("explain", parent, "--duration", "3s").stdout
    assert re.search(r"In footprint \(pid \d+\): Memory held by open descriptors grows", text), text


@needs_root
def test_the_time_until_the_limit_of_an_enclosing_cgroup(spawn):
    with memory_cgroup(400 * MIB, "inner") as cgroup, \
            running("mapped", 80, "grow", cgroup=cgroup) as pid:
        text = spawn(HEAPTAP, "explain", pid, "--duration", "4s")
        result = heaptap("explain", pid, "--duration", "4s", "--format", "json")
        assert re.search(r"limit of 400 MiB is reached in about \d+ seconds", text.communicate()[0])
    process = json.loads(result.stdout)["processes"][0]
    figures, growth = process["memory"]["cgroup"], process["footprint_growth"]
    assert figures["path"].endswith(f"/heaptap-test-{os.getpid()}")
    assert figures["limit_bytes"] == 400 * MIB
    assert figures["shared_bytes"] == pytest.approx(process["memory"]["ledger"]["shared"], rel=0.2)
    assert 0 < figures["kernel_bytes"] < figures["shared_bytes"] < figures["used_bytes"]
    assert growth["cgroup_bytes_per_minute"] == RATE
    room = 400 * MIB - figures["used_bytes"]
    assert growth["seconds_until_limit"] == pytest.approx(
        60 * room / STEPS_PER_MINUTE / STEP, rel=0.3)


@needs_root
def test_page_cache_at_the_limit_is_no_alarm():
    make_database()
    fill = ("sh", "-c", 'dd if=store.db of=copy.db bs=1M conv=fsync status=none; exec "$@"', "sh")
    with (memory_cgroup(100 * MIB) as cgroup,
          running("open", 0, cgroup=cgroup, launcher=fill) as pid):
        assert explain(pid)["cgroup"]["page_cache_bytes"] > 50 * MIB
        text = heaptap("explain", pid).stdout
    assert "of 100 MiB" in text and "near its memory limit" not in text
    with memory_cgroup(100 * MIB) as cgroup, running("open", 740, cgroup=cgroup) as pid:
        assert "near its memory limit of 100 MiB" in heaptap("explain", pid).stdout


@needs_root
def test_a_target_may_be_a_unit_a_container_or_a_cgroup():
    unit, container = f"shop-{secrets.token_hex(4)}", secrets.token_hex(32)
    below = f"{unit}.service/cri-containerd-{container}.scope"
    shell = ("sh", "-c", '"$@"; exit', "sh")
    with memory_cgroup(400 * MIB, below) as cgroup:
        with running("mapped", 160, cgroup=cgroup, launcher=shell) as pid:
            for target in (unit, f"{unit}.service", container, container[:12], below, cgroup,
                           f"containerd://{container}", f"{cgroup.parent}/"):
                assert explained(target)["processes"][0]["pid"] == pid, target
            for target in (container[:11] + "x", container[1:13] + "x", unit[:-1], "/"):
                assert "no process is named" in heaptap("explain", target, status=1).stderr
            with running("mapped", 0, cgroup=cgroup):
                assert f"taking that of pid {pid}" in heaptap("explain", unit).stderr
                with running("mapped", 160, cgroup=cgroup):
                    assert "3 process trees" in heaptap("explain", unit, status=1).stderr
        assert "no process is named" in heaptap("explain", unit, status=1).stderr

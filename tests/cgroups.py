"""Cgroups for tests. They lie inside our own cgroup, whose limits still hold."""

import contextlib
import os
import pathlib

import pytest

from harness import wait_until


@contextlib.contextmanager
def memory_cgroup(limit, below=""):
    """The folder of a new cgroup with this limit, or of the cgroup `below` in that one."""
    own = dict(line.split(":", 2)[1:]
               for line in pathlib.Path("/proc/self/cgroup").read_text().splitlines())
    is_v1 = "memory" in own
    parent = f"/sys/fs/cgroup/memory{own['memory']}" if is_v1 else f"/sys/fs/cgroup{own['']}"
    group = pathlib.Path(parent, f"heaptap-test-{os.getpid()}")
    limit_file = group / ("memory.limit_in_bytes" if is_v1 else "memory.max")
    leaf = group / below
    try:
        leaf.mkdir(parents=True)
    except OSError as error:
        pytest.skip(f"cannot make a cgroup: {error}")
    try:
        if not limit_file.exists():
            pytest.skip("our cgroup does not pass the memory controller on")
        limit_file.write_text(str(limit))
        (group / ("memory.swappiness" if is_v1 else "memory.swap.max")).write_text("0")
        yield leaf
    finally:
        wait_until(lambda: not (leaf / "cgroup.procs").read_text())
        for folder in (leaf, *leaf.parents):
            if folder.is_relative_to(group):
                folder.rmdir()


@contextlib.contextmanager
def frozen(pid):
    """Freezes a child of ours, as `docker pause` would."""
    own = pathlib.Path("/proc/self/cgroup").read_text().split("0::")[-1].strip()
    hybrid = pathlib.Path("/sys/fs/cgroup/unified")
    parent = pathlib.Path(f"{hybrid if hybrid.exists() else hybrid.parent}{own}")
    group = parent / f"heaptap-test-{pid}"
    try:
        group.mkdir()
    except OSError as error:
        pytest.skip(f"cannot make a cgroup: {error}")
    try:
        (group / "cgroup.procs").write_text(str(pid))
        (group / "cgroup.freeze").write_text("1")
        wait_until(lambda: "frozen 1" in (group / "cgroup.events").read_text())
        yield
    finally:
        (parent / "cgroup.procs").write_text(str(pid))
        group.rmdir()

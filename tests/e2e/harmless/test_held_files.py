"""A file that no target maps any more is let go of, and its frames keep their names."""

import os
import shutil
import signal
import subprocess

import pytest

import harness
import sites
from harness import HEAPTAP, execute, needs_root, program, wait_until
from tracing import finish, open_files

MODES = [pytest.param("bpf", marks=needs_root), "preload", pytest.param("attach", marks=needs_root)]


class Traced:
    """A traced program that answers each line of its input with "done"."""

    def __init__(self, spawn, mode, *command):
        self.mode = mode
        wrapper = () if mode == "attach" else (HEAPTAP, "run", "-q", "-o", "trace.heap",
                                               "--engine", mode, "--")
        self.tracer = self.process = spawn(*wrapper, *command, stderr=subprocess.PIPE)
        assert self.process.stdout.readline() == "done\n"
        if mode == "attach":
            self.tracer = harness.attach(spawn, self.process.pid)

    def do(self, *orders):
        for order in orders:
            print(order, file=self.process.stdin, flush=True)
            assert self.process.stdout.readline() == "done\n"

    def holds(self, name):
        return any(name in path for path in open_files(self.tracer.pid).values())

    def finish(self):
        return finish(self.tracer, stop=signal.SIGINT if self.mode == "attach" else None)


def shell(spawn, mode):
    return Traced(spawn, mode, "sh", "-ec",
                  'echo done; while read -r line; do eval "$line"; echo done; done')


def plugin(name, *flags):
    return program("plugin.c", "-shared", "-fPIC", f"-DNAME={name}", *flags)


def assert_named(process, size, function, source):
    frames = sites.of_size(process, size)["frames"]
    frame = next(frame for frame in frames if frame["function"] == function)
    assert frame["file"].endswith(source) and frame["line"] > 0
    assert "main" in [frame["function"] for frame in frames]


@pytest.fixture
def mounted(tmp_path):
    """A small file system, and a function that waits until it could be unmounted."""
    folder = tmp_path / "mounted"
    folder.mkdir()
    execute("mount", "-t", "tmpfs", "-o", "size=20m", "none", folder)
    yield folder, lambda: wait_until(lambda: not execute("umount", folder, status=None).returncode,
                                     seconds=10)
    execute("umount", "--lazy", folder, status=None)


@pytest.mark.parametrize("mode", MODES)
def test_deleted_libraries_are_closed_and_named(spawn, mode, tmp_path):
    host = Traced(spawn, mode, program("plugin_orders.c"))
    names = ["first", "second"] * 4
    for number, name in enumerate(names):
        path = shutil.copy(plugin(name), tmp_path / "loaded.so")
        host.do(f"load {path}", f"call {3000 + number}")
        wait_until(lambda: host.holds("loaded.so"))
        os.unlink(path)
        host.do("unload")
        # The next one may well get the same inode number.
        wait_until(lambda: not host.holds("loaded.so"), seconds=10)
    (process,) = host.finish()["processes"]
    for number, name in enumerate(names):
        assert_named(process, 3000 + number, name, "plugin.c")


@pytest.mark.parametrize("mode", MODES)
def test_a_library_that_returns_is_one_module_with_new_names(spawn, mode, tmp_path):
    path = shutil.copy(plugin("again"), tmp_path / "loaded.so")
    execute("objcopy", "--only-keep-debug", path, "loaded.so.debug")
    execute("objcopy", "--strip-all", "--add-gnu-debuglink=loaded.so.debug", path)
    host = Traced(spawn, mode, program("plugin_orders.c"))
    for orders in (["unload"], ["call 3001", "unload"]):
        host.do(f"load {path}")
        wait_until(lambda: mode == "preload" or host.holds("loaded.so"))
        host.do(*orders)
        wait_until(lambda: not host.holds("loaded.so"), seconds=10)
    os.unlink(path)
    os.unlink("loaded.so.debug")
    assert_named(host.finish()["processes"][0], 3001, "again", "plugin.c")


@needs_root
@pytest.mark.parametrize("mode, linking", [("bpf", "-pie"), ("bpf", "-static"),
                                           ("preload", "-pie")])
def test_a_program_that_has_ended_leaves_its_mount_free(spawn, mounted, mode, linking):
    folder, unmount = mounted
    shutil.copy(program("one_block.c", "-DNAME=allocate", linking), folder / "tool")
    parent = shell(spawn, mode)
    # The second run needs the probes that were removed after the first.
    parent.do(f"{folder}/tool 3001")
    wait_until(lambda: not parent.holds(str(folder)), seconds=10)
    parent.do(f"{folder}/tool 3002")
    unmount()
    report = parent.finish()
    assert report["complete"], report["losses"]
    runs = [process for process in report["processes"] if process["name"] == "tool"]
    for process, size in zip(runs, (3001, 3002), strict=True):
        assert_named(process, size, "allocate", "one_block.c")
        assert sites.of_size(process, size)["allocations"] == 1


@needs_root
@pytest.mark.parametrize("mode", ["bpf", "attach"])
def test_a_probed_program_is_let_go_at_its_exec(spawn, mounted, mode):
    folder, unmount = mounted
    shutil.copy(program("exec_later.c", "-static"), folder / "tool")
    target = Traced(spawn, mode, folder / "tool", program("plugin_orders.c"))
    target.do("go", f"load {plugin('later')}")
    unmount()
    target.do("call 3001")
    assert_named(target.finish()["processes"][-1], 3001, "later", "plugin.c")


@needs_root
def test_a_root_folder_is_let_go(spawn, mounted):
    folder, unmount = mounted
    shutil.copy(program("one_block.c", "-DNAME=allocate", "-static"), folder / "tool")
    parent = shell(spawn, "bpf")
    parent.do(f"{shutil.which('chroot', path='/usr/sbin:/usr/bin')} {folder} /tool 3001")
    unmount()
    assert_named(parent.finish()["processes"][-1], 3001, "allocate", "one_block.c")


@needs_root
@pytest.mark.parametrize("engine, linking", [("bpf", "-pie"), ("bpf", "-static"),
                                             ("preload", "-pie")])
def test_a_file_in_use_elsewhere_frees_a_bind_mount(spawn, mounted, tmp_path, engine, linking):
    folder, unmount = mounted
    (tmp_path / "real").mkdir()
    shutil.copy(program("exec_later.c", linking), "real/tool")
    os.mkfifo("silence")
    execute("umount", folder)
    execute("mount", "--bind", "real", folder)
    parent = shell(spawn, engine)
    for name, path in ("first", folder), ("second", "real"):
        parent.do(f"{path}/tool x <>silence >{name} & {name}=$!")
        wait_until(lambda: os.path.exists(name) and os.path.getsize(name))
    assert parent.holds(f"{folder}/tool")
    parent.do("kill $first")
    try:
        unmount()
    finally:
        parent.do("kill $second")
    parent.finish()

"""Drives tests/programs/heap_shapes.c, and checks what any reading of memory must satisfy."""

import contextlib
import json
import os
import pathlib
import platform
import re

from harness import HEAPTAP, execute, heaptap, program, wait_until
from releases import unpack

MIB = 1 << 20
SUITES = {"2.31": "bullseye", "2.41": "trixie", "newest": "sid"}


def shapes_program(glibc="own"):
    """Built against the machine's glibc, statically, or against that of another Debian suite."""
    if glibc in ("own", "static"):
        return program("heap_shapes.c", *(("-static", "-s") if glibc == "static" else ()))
    return with_other_glibc("heap_shapes.c", glibc)


def glibc_root(glibc):
    root = unpack(SUITES[glibc], "libc6", "libc6-dev")
    with contextlib.suppress(FileExistsError):
        (root / "lib").symlink_to("usr/lib")
        (root / "lib64").symlink_to("usr/lib64")
    return root


def from_debian(suite, package, library):
    return str(next(unpack(suite, package).glob(f"usr/lib/**/{library}")))


def with_other_glibc(source, glibc, *flags):
    root = glibc_root(glibc)
    triplet = f"{platform.machine()}-linux-gnu"
    libraries = root / "lib" / triplet
    return program(source, f"--sysroot={root}", f"-B{root}/usr/lib/{triplet}",
                   f"-L{root}/usr/lib/{triplet}", "-idirafter/usr/include",
                   f"-idirafter/usr/include/{triplet}", "-Wno-deprecated-declarations",
                   f"-Wl,-rpath={libraries},--dynamic-linker={next(libraries.glob('ld-linux*'))}",
                   *flags)


class Target:
    """A running heap_shapes, once it has built its heaps."""

    def __init__(self, spawn, shapes, path=None, **environment):
        self.process = spawn(path or shapes_program(), *shapes.split(),
                             env={**os.environ, **environment})
        self.ask("m")

    def ask(self, request):
        self.process.stdin.write(request)
        self.process.stdin.flush()
        answer = json.loads(self.process.stdout.readline())
        self.pid, self.mallinfo = answer["pid"], answer["mallinfo"]
        self.proc = pathlib.Path(f"/proc/{self.pid}")
        wait_until(lambda: "S (sleeping)" in (self.proc / "status").read_text())

    def kernel_bytes(self, key):
        rollup = (self.proc / "smaps_rollup").read_text()
        return int(re.search(rf"^{key}: +(\d+)", rollup, re.M)[1]) * 1024

    def explain(self):
        return explain(self.pid)

    def text(self):
        return heaptap("explain", self.pid).stdout


def checked(memory):
    """Asserts that a reading adds up, and returns it."""
    ledger, parts = memory["ledger"], memory["heap_free_parts"]
    assert sum(part or 0 for part in ledger.values()) == memory["rss_bytes"]
    assert (ledger["heap_free"] is None) == (memory["heap_obstacle"] != "none")
    if None not in parts.values():
        assert sum(parts.values()) == ledger["heap_free"]
    return memory


def explain(pid, command=(HEAPTAP,), **options):
    document = json.loads(execute(*command, "explain", pid, "--format", "json", **options).stdout)
    return checked(document["processes"][0]["memory"])


def assert_ledger(memory, **mebibytes):
    """Each part but `files` is within 2% of RSS of what is given, or else of nothing."""
    for part, found in memory["ledger"].items():
        if part != "files":
            error = abs(found - mebibytes.get(part, 0) * MIB)
            assert error <= 0.02 * memory["rss_bytes"], (part, memory)

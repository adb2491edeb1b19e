"""What makes Android different, rebuilt from parts that Debian has."""

import glob
import json
import os
import pathlib
import re

import pytest

import android
from harness import HEAPTAP, attach, execute, needs_root, report, trace

pytestmark = needs_root
[SCUDO] = glob.glob("/usr/lib/llvm-14/lib/clang/*.*/lib/linux/*scudo_standalone-x86_64.so")


@pytest.fixture
def app_command():
    return android.build_app()


def start_app(spawn, command, name, libc=android.LIBC):
    app = spawn(name, *command[1:], executable=command[0],
                env={"LD_PRELOAD": os.path.abspath(libc)})
    assert app.stdout.readline() == "ready\n"
    return app


def finish(app, tracer):
    app.stdin.close()
    assert app.wait() == 0 and tracer.communicate() and tracer.returncode == 0
    [process] = report("trace.heap")["processes"]
    return process


def test_a_library_in_an_apk_is_named_and_unwound(app_command):
    libc = os.path.abspath(android.LIBC)
    document, _ = trace("env", f"LD_PRELOAD={libc}", *app_command, input="")
    android.assert_app_was_traced(document["processes"][-1])


def test_androids_allocator_is_counted(app_command, spawn):
    app = start_app(spawn, app_command, "app", SCUDO)
    process = finish(app, attach(spawn, app.pid))
    assert process["allocator"] == "scudo"
    android.assert_library_was_traced(process)


def test_an_app_is_found_by_its_package_name(app_command, spawn):
    name = f"org.example.gallery{os.getpid()}"
    app = start_app(spawn, app_command, name)
    start_app(spawn, app_command, f"{name}:sync")
    process = finish(app, attach(spawn, name))
    assert process["pid"] == app.pid
    android.assert_app_was_traced(process)


@pytest.mark.parametrize("name", ["[anon:scudo:primary]", "[anon:libc_malloc]",
                                  "[anon:GWP-ASan Alive Slot]"])
def test_the_heap_is_known_by_the_names_of_its_mappings(app_command, spawn, name):
    """Debian's kernels cannot name a mapping, so heaptap is shown an edited copy of smaps."""
    app = start_app(spawn, app_command, "app")  # whose heap no reader knows
    smaps = pathlib.Path(f"/proc/{app.pid}/smaps")
    named = re.sub(r"(?<= 00:00 0 )$", name, smaps.read_text(), flags=re.M)
    resident_kib = sum(map(int, re.findall(re.escape(name) + r".*?Rss: +(\d+)", named, re.S)))
    pathlib.Path("smaps").write_text(named)
    result = execute("unshare", "--mount", "sh", "-c", 'mount --bind smaps "$0" && exec "$@"',
                     smaps, HEAPTAP, "explain", app.pid, "--format", "json")
    [process] = json.loads(result.stdout)["processes"]
    assert process["allocator"] == "bionic"
    assert process["memory"]["heap_resident_bytes"] == 1024 * resident_kib > 0


def test_a_damaged_apk_costs_only_its_frames(app_command, spawn):
    apk = pathlib.Path("base.apk")
    apk.write_bytes(apk.read_bytes()[:-30])
    app = start_app(spawn, app_command, "app")
    process = finish(app, attach(spawn, app.pid))
    assert process["totals"]["allocated_bytes"] >= 100 * 1234
    assert not any(site["stack_complete"] for site in process["sites"]
                   if site["allocations"] == 100)

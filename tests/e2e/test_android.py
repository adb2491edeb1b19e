"""What makes Android different, rebuilt from parts that Debian has."""

import os
import pathlib

import pytest

import android
from harness import attach, needs_root, report, trace

pytestmark = needs_root


@pytest.fixture
def app_command():
    return android.build_app()


def start_app(spawn, command, name):
    app = spawn(name, *command[1:], executable=command[0],
                env={"LD_PRELOAD": os.path.abspath(android.LIBC)})
    assert app.stdout.readline() == "ready\n"
    return app


def finish(app, tracer):
    app.stdin.close()
    assert app.wait() == 0 and tracer.communicate() and tracer.returncode == 0
    [process] = report("trace.heap")["processes"]
    return process


def test_a_library_in_an_apk_is_named_and_unwound(app_command):
    document, _ = trace("env", f"LD_PRELOAD={os.path.abspath(android.LIBC)}", *app_command, input="")
    android.assert_app_was_traced(document["processes"][-1])


def test_an_app_is_found_by_its_package_name(app_command, spawn):
    name = f"org.example.gallery{os.getpid()}"
    app = start_app(spawn, app_command, name)
    start_app(spawn, app_command, f"{name}:sync")
    process = finish(app, attach(spawn, name))
    assert process["pid"] == app.pid
    android.assert_app_was_traced(process)


def test_a_damaged_apk_costs_only_its_frames(app_command, spawn):
    apk = pathlib.Path("base.apk")
    apk.write_bytes(apk.read_bytes()[:-30])
    app = start_app(spawn, app_command, "app")
    process = finish(app, attach(spawn, app.pid))
    assert process["totals"]["allocated_bytes"] >= 100 * 1234
    assert not any(site["stack_complete"] for site in process["sites"]
                   if site["allocations"] == 100)

"""Python's frames in stacks, checked against what Python itself says."""

import json
import platform
import shutil

import pytest

import pythons
from harness import PROGRAMS, attach, execute, heaptap, needs_root, program, trace
from sites import assert_sites_add_up, functions, of_size, total, under
from tracing import finish

SCENES = PROGRAMS / "python_scenes.py"


def python_frames(site):
    return [[frame["function"], frame["file"], frame["line"]] for frame in site["frames"]
            if frame.get("language") == "python"]


def culprit(site):
    return site["frames"][site["culprit"]]


def assert_scenes_match(document, printed):
    expected = json.loads(printed)
    assert len(expected) > 70
    sites = [site for process in document["processes"] for site in process["sites"]]
    large = [site for site in sites if site["allocated_bytes"] > 70000 * site["allocations"]]
    for stack in expected.values():
        sizes = [int(size) for size in expected if expected[size] == stack]
        found = [site for site in large if python_frames(site) == stack]
        # A bytearray adds a NUL.
        assert total(found, "allocated_bytes") == sum(sizes) + len(sizes), stack
        assert all(site["stack_complete"] for site in found), stack
        assert not any("_PyEval_EvalFrame" in (name or "") for site in found
                       for name in functions(site))
    [compressor, *_] = [site for site in sites if "deflateInit2_" in functions(site)]
    assert [frame[0] for frame in python_frames(compressor)][:2] == ["without_the_gil", "run"]


@pytest.mark.parametrize("python", pythons.ALL)
def test_frames_equal_pythons_own_traceback(python, engine):
    document, result = trace(*pythons.command(python), "-S", SCENES, engine=engine)
    assert_scenes_match(document, result.stdout)


@needs_root
@pytest.mark.parametrize("python", pythons.INSTALLED)
def test_attach_finds_the_frames_of_a_running_program(spawn, python):
    target = spawn(python, "-S", SCENES, "wait")
    assert target.stdout.readline() == "ready\n"
    tracer = attach(spawn, target.pid, "--max-overhead", "none")
    printed, _ = target.communicate()
    assert_scenes_match(finish(tracer, stop=None), printed)


@needs_root
@pytest.mark.skipif(platform.machine() != "x86_64", reason="--inject needs x86-64")
@pytest.mark.parametrize("python", pythons.INSTALLED)
def test_an_injected_gate_gets_the_same_frames(spawn, python):
    target = spawn(python, "-S", SCENES, "wait")
    assert target.stdout.readline() == "ready\n"
    tracer = attach(spawn, target.pid, "--inject")
    expected = list(json.loads(target.communicate()[0]).values())
    sampled = [python_frames(site) for process in finish(tracer, stop=None)["processes"]
               for site in process["sites"] if site["allocated_bytes"] > 70000 * site["allocations"]
               and [frame[0] for frame in python_frames(site)[:1]] == ["take"]]
    assert len(sampled) > 20 and [stack for stack in sampled if stack not in expected] == []


CALLBACK = """
import ctypes
libc = ctypes.PyDLL(None)
def compare(a, b):
    libc.malloc(7001)
    return 0
def through_map(_):
    libc.qsort((ctypes.c_int * 2)(), 2, 4, ctypes.PYFUNCTYPE(*[ctypes.c_int] * 3)(compare))
def sort():
    list(map(through_map, [0]))
sort()
"""


@pytest.mark.parametrize("python", pythons.INSTALLED)
def test_native_frames_stand_between_pythons(python, engine):
    document, _ = trace(python, "-Sc", CALLBACK, engine=engine)
    site = of_size(document["processes"][0], 7001)
    wanted = ["ffi_call", "compare", "qsort_r", "ffi_call", "through_map", "sort", "<module>",
              "__libc_start_main"]
    assert [name for name in functions(site) if name in wanted] == wanted
    assert culprit(site)["function"] == "compare"


@pytest.mark.parametrize("python", pythons.INSTALLED)
def test_a_damaged_chain_ends_the_stack_and_harms_nobody(python, engine):
    library = program("python_damage.c", "-shared", "-fPIC")
    document, result = trace(python, "-S", PROGRAMS / "python_damage.py", library, engine=engine)
    [process] = document["processes"]
    assert result.stdout == "unharmed\n" and "password" not in json.dumps(document)
    assert_sites_add_up(process)
    seen = {}
    for site in under(process, "allocate_with"):
        names = tuple(frame[0] for frame in python_frames(site)), site["stack_complete"]
        if site["allocated_bytes"] >= 9000:
            seen[names] = seen.get(names, 0) + site["allocated_bytes"] // 9000
    assert seen == {(("inner", "middle", "outer", "<module>"), True): 1,
                    (("inner", "middle"), False): 12}


@pytest.mark.parametrize("python", pythons.INSTALLED)
def test_threads_may_allocate_while_the_interpreter_ends(python, engine):
    script = ("import threading, zlib\n"
              "def work():\n while True: started.set(); zlib.compress(b'x', 1)\n"
              "started = threading.Event()\n"
              "for _ in range(4): threading.Thread(target=work, daemon=True).start()\n"
              "started.wait()")
    document, _ = trace(python, "-Sc", script, engine=engine)
    assert under(document["processes"][0], "work")


def test_the_culprit_is_the_users_own_code(engine, tmp_path):
    packages = tmp_path / "site-packages"
    packages.mkdir()
    (packages / "tool.py").write_text(
        "import copy, os\nkept = []\n"
        "def grow(size): kept.append(copy.copy(bytearray(size)))\n"
        "def rows(): kept.extend({'id': n} for n in range(50000))\n"
        "def main():\n import own\n own.handle(); grow(8001); own.load(); os._exit(0)\n")
    (tmp_path / "own.py").write_text(
        "import tool\ndef handle(): tool.grow(7001)\ndef load(): tool.rows()\n")
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "tool").write_text(
        f"import sys; sys.path += ['{packages}', '{tmp_path}']; import tool; tool.main()")
    document, result = trace(pythons.OWN, "-SB", tmp_path / "bin" / "tool", engine=engine)
    [process] = document["processes"]
    blamed = {(site["live_bytes"], culprit(site)["function"], culprit(site)["line"])
              for site in process["sites"] if site["live_bytes"] in (7002, 8002)}
    assert blamed == {(7002, "handle", 2), (8002, "grow", 3)}
    focused = heaptap("report", "trace.heap", "--focus", "handle").stdout
    assert "handle own.py:2 (via grow)" in focused
    # Small objects reach no malloc, but the mappings of their pools have stacks.
    assert sum(site["mapped_bytes"] for site in process["map_sites"]
               if culprit(site)["function"] == "load") >= 5 << 20


# It keeps pace with the clock, and makes few objects for each pool, so that load changes little.
GROWER = """
import time
kept = None
def remember():
    global kept
    for _ in range(2000): kept = (kept, bytes(400))
print(flush=True)
input()
start = time.monotonic()
for step in range(1, 1000):
    remember()
    time.sleep(max(0, start + step / 8 - time.monotonic()))
"""


@needs_root
def test_growing_pools_get_a_verdict_and_point_to_a_scan(spawn):
    target = spawn(pythons.OWN, "-Sc", GROWER)
    target.stdout.readline()
    tracer = attach(spawn, target.pid, "--duration", "5s", "--max-overhead", "none")
    print(file=target.stdin, flush=True)
    [process] = finish(tracer, stop=None)["processes"]
    assert {culprit(site)["function"] for site in process["map_sites"]
            if site["trend"] == "growing"} == {"remember"}
    text = heaptap("report", "trace.heap").stdout
    assert "Growing: the pools in which the Python" in text and "heaptap scan" in text


def test_names_stay_text():
    name = "<b>\x1b[31m;a\nb</script>"
    script = ("def f(): return bytearray(900001)\n"
              f"f.__code__ = f.__code__.replace(co_name={name!r}, "
              f"co_filename={name!r} + '\\udcff')\n"
              "x = f()")
    document, result = trace(pythons.OWN, "-Sc", script, engine="preload")
    assert python_frames(of_size(document["processes"][0], 900002))[0][0] == name
    outputs = {format: heaptap("report", "trace.heap", "--format", format).stdout
               for format in ("text", "folded", "html")}
    assert all("\x1b" not in text and "a\nb" not in text for text in outputs.values())
    assert "<b>" in outputs["text"] and "b</script>" not in outputs["html"]


def test_an_unknown_version_keeps_its_native_frames_and_says_so(engine):
    shutil.copy(pythons.OWN, "python3")
    number = int(execute(pythons.OWN, "-c", "import sys; print(sys.hexversion)").stdout)
    with open("python3", "r+b") as file:
        contents = file.read()
        file.seek(0)
        file.write(contents.replace(number.to_bytes(8, "little"),
                                    (number | 0x600000).to_bytes(8, "little")))
    document, result = trace("./python3", "-Sc", "bytearray(7001)", engine=engine)
    site = of_size(document["processes"][0], 7002)
    assert "_PyEval_EvalFrameDefault" in functions(site) and not python_frames(site)
    assert "Stacks have no Python frames" in result.stdout + result.stderr

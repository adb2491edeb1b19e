"""Frames are named by the files that were mapped at the time, or not at all."""

import os
import pathlib
import re
import shutil

import pytest

from elf_tools import section_span
from harness import attach, execute, heaptap, needs_root, program, report, trace
from sites import functions, of_size, under


def plugin(name, frame_bytes):
    return program("plugin.c", "-shared", "-fPIC", f"-DNAME={name}", f"-DFRAME_BYTES={frame_bytes}")


def test_libraries_that_come_and_go_at_one_address(engine):
    builds = [("apple", 16), ("berry", 48)] * 5
    copies = [shutil.copy(plugin(*build), f"./lib{i}.so") for i, build in enumerate(builds)]
    document, result = trace(program("plugin_host.c"), *copies, engine=engine)

    assert len(set(result.stdout.split())) < len(builds), "no address was used again"
    for i, (name, _) in enumerate(builds):
        site = of_size(document["processes"][0], 3001 + i)
        assert functions(site)[:3] == [name, "plugin_entry", "main"]
        assert site["frames"][0]["module"].endswith(f"/lib{i}.so")
        assert site["stack_complete"]


@pytest.fixture
def stripped(tmp_path):
    """./frames without symbols, with a link to frames.debug, which is in ./away."""
    (tmp_path / "away").mkdir()
    execute("objcopy", "--only-keep-debug", program("frames.c"), "away/frames.debug")
    execute("objcopy", "--strip-all", "--add-gnu-debuglink=away/frames.debug", program("frames.c"),
            "frames")
    return "./frames"


def innermost(document):
    return of_size(document["processes"][0], 1001)["frames"][:3]


def assert_named(document):
    frames = innermost(document)
    lines = pathlib.Path(frames[0]["file"]).read_text().splitlines()
    assert [(frame["function"], lines[frame["line"] - 1].strip()) for frame in frames] == [
        ("allocate", "KEEP(malloc(size));"), ("inlined", "allocate(1001);"),
        ("holds_inlined", "inlined();")]
    assert notices_on_frames(document) == []


def notices_on_frames(document):
    return [notice for notice in document["notices"]
            if "frames" in notice.replace("some frames", "")]


def assert_unnamed(document, cause):
    assert {(frame["function"], frame["line"]) for frame in innermost(document)} == {(None, None)}
    [notice] = notices_on_frames(document)
    assert cause in notice


def test_a_debug_file_beside_the_program(engine, stripped):
    shutil.move("away/frames.debug", ".")
    document, _ = trace(stripped, engine=engine)
    assert_named(document)
    assert not [notice for notice in document["notices"] if "No symbols" in notice]


def test_names_can_be_added_later(engine, stripped):
    document, _ = trace(stripped, engine=engine)
    assert_unnamed(document, "No symbols")
    assert innermost(document)[0]["build_id"] in execute("readelf", "-n", stripped).stdout

    pathlib.Path(stripped).unlink()
    shutil.move("away/frames.debug", "away/any name")
    assert_named(report("trace.heap", "--symbols", "away"))
    assert "nowhere" in heaptap("report", "trace.heap", "--symbols", "nowhere", status=1).stderr


def test_a_debug_file_of_another_build_is_refused(engine, stripped):
    execute("objcopy", "--only-keep-debug", program("frames.c", "-O1"), "frames.debug")
    assert_unnamed(trace(stripped, engine=engine)[0], "another build")
    shutil.move("frames.debug", "away/frames.debug")
    assert_unnamed(report("trace.heap", "--symbols", "away"), "another build")


def test_a_corrupt_debug_file_is_refused(engine, stripped):
    sound = pathlib.Path("away/frames.debug").read_bytes()
    pathlib.Path("frames.debug").write_bytes(sound.replace(b"holds_inlined", b"holds_garbage"))
    assert_unnamed(trace(stripped, engine=engine)[0], "corrupt")


def test_garbage_is_no_name(stripped):
    trace(stripped, engine="preload")
    debug = pathlib.Path("away/frames.debug")
    debug.write_bytes(debug.read_bytes().replace(b"allocate", b"\x9a\xf3\x01ocate"))
    document = report("trace.heap", "--symbols", "away")
    [notice] = notices_on_frames(document)
    assert innermost(document)[0]["function"] is None and "corrupt" in notice


def test_lines_lost_to_damage_are_counted_until_a_sound_copy_is_given(stripped):
    contents = bytearray(program("frames.c").read_bytes())
    span = section_span(program("frames.c"), ".debug_info")
    contents[span.start + 100:span.start + 200] = bytes(100)
    pathlib.Path(stripped).write_bytes(contents)
    trace(stripped, engine="preload")

    os.mkdir("empty")
    [notice] = notices_on_frames(report("trace.heap", "--symbols", "empty"))
    assert re.search(r"corrupt.*: [1-9]\d* of its addresses", notice)
    assert_named(report("trace.heap", "--symbols", "away"))


def test_names_only_in_mini_debug_info(engine):
    execute("objcopy", "--only-keep-debug", program("frames.c", "-g0"), "symbols")
    execute("xz", "symbols")
    execute("objcopy", "--strip-all", "--add-section", ".gnu_debugdata=symbols.xz",
            program("frames.c", "-g0"), "frames")
    frames = innermost(trace("./frames", engine=engine)[0])
    assert [frame["function"] for frame in frames] == ["allocate", "holds_inlined", "main"]


@needs_root
def test_a_deleted_program_in_a_container(spawn, tmp_path):
    """Its libc and its debug file exist only inside its own root."""
    source, root = program("call_sites.cc"), tmp_path / "root"
    for word in execute("ldd", source).stdout.split():
        if word.startswith("/"):
            (root / word[1:]).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(word, root / word[1:])
    execute("objcopy", "--only-keep-debug", source, root / "app.debug")
    execute("objcopy", "--strip-all", f"--add-gnu-debuglink={root}/app.debug", source, root / "app")
    container = spawn("unshare", "--mount", "--pid", "--kill-child", "--root", root, "/app", 10)
    assert container.stdout.readline() == "paused\n"
    (root / "app").unlink()

    tracer = attach(spawn, container.pid)
    container.communicate("\n\n")
    tracer.communicate()
    [process] = [entry for entry in report("trace.heap")["processes"] if entry["sites"]]
    [site] = under(process, "shop::churns")
    assert site["allocations"] == 10 and site["stack_complete"]
    assert site["frames"][1]["file"].endswith("call_sites.cc")


def test_the_names_of_androids_linker_are_demangled_and_passed_over(engine):
    execute("objcopy", "--redefine-sym=allocate=__dl_xmalloc",
            "--redefine-sym=compare=__dl__ZN6soinfo4linkEv",
            program("frames.c", "-g0", "-fno-ipa-cp", "-fno-ipa-sra"), "linker")
    process = trace("./linker", engine=engine)[0]["processes"][0]
    assert functions(of_size(process, 1004))[:2] == ["__dl_xmalloc", "soinfo::link()"]
    text = heaptap("report", "trace.heap", "--top", "100").stdout
    assert "soinfo::link (via __dl_xmalloc)" in text

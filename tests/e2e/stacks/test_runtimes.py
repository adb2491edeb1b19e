"""Java's and Node's own functions, and the growth verdict on both."""

import concurrent.futures
import os
import re
import time

import pytest

from harness import PROGRAMS, attach, execute, heaptap, needs_root, trace
from sites import functions, total, under
from tracing import finish, only_process

NODE_NAMES = ("--perf-basic-prof", "--interpreted-frames-native-stack")
KEEPS_FRAME_POINTER = "-XX:+PreserveFramePointer"
INFLATER_BYTES_PER_MINUTE = 200 * 60 * 7272  # what zlib and the JDK allocate for one
BUFFER_BYTES_PER_MINUTE = 100 * 60 * 20000


def watch(spawn, name, *command, seconds, last_step=None):
    """Attaches for a time; returns the process in the JSON report, and the text report."""
    target = spawn(*command)
    assert target.stdout.readline() == "ready\n"
    tracer = attach(spawn, target.pid, profile=f"{name}.heap")
    time.sleep(seconds)
    if last_step:
        execute(*(target.pid if word == "PID" else word for word in last_step))
    process = only_process(finish(tracer, f"{name}.heap"))
    target.kill()
    if os.path.exists(f"/tmp/perf-{target.pid}.map"):
        os.unlink(f"/tmp/perf-{target.pid}.map")
    return process, heaptap("report", f"{name}.heap").stdout


@needs_root
@pytest.mark.alone
def test_java(spawn):
    execute("javac", "-d", ".", PROGRAMS / "Inflaters.java")
    with concurrent.futures.ThreadPoolExecutor() as pool:
        jobs = [
            pool.submit(watch, spawn, "plain", "java", "Inflaters", "leak", 0, seconds=8),
            pool.submit(watch, spawn, "named", "java", KEEPS_FRAME_POINTER, "Inflaters", "leak",
                        20000, seconds=8, last_step=("jcmd", "PID", "Compiler.perfmap")),
            pool.submit(watch, spawn, "cache", "java", "Inflaters", "cache", 0, seconds=8)]
    (plain, plain_text), (named, named_text), (cache, _) = (job.result() for job in jobs)

    for process, text in (plain, plain_text), (named, named_text):
        inflaters = under(process, "Java_java_util_zip_Inflater_init")
        assert total(inflaters, "growth_bytes_per_minute") == pytest.approx(
            INFLATER_BYTES_PER_MINUTE, rel=0.25)
        assert {site["stack_complete"] for site in inflaters} == {process is named}
        assert len(re.findall(r"Growing: \S*Inflater", text)) == 1
    assert f"`jcmd {plain['pid']} Compiler.perfmap`" in plain_text
    assert KEEPS_FRAME_POINTER in plain_text
    assert "Growing: Inflaters.keepOne " in named_text and "Compiler.perfmap" not in named_text
    assert not any(site["growing"] for site in under(cache, "Java_java_util_zip_Inflater_init"))


@needs_root
@pytest.mark.alone
def test_node(spawn):
    script = PROGRAMS / "buffers.js"
    with concurrent.futures.ThreadPoolExecutor() as pool:
        jobs = [pool.submit(watch, spawn, name, "node", *options, script, shape, seconds=12)
                for name, options, shape in (("plain", (), "leak"), ("named", NODE_NAMES, "leak"),
                                             ("cache", NODE_NAMES, "cache"))]
    (_, plain_text), (named, named_text), (cache, _) = (job.result() for job in jobs)

    assert " ".join(NODE_NAMES) in plain_text.partition("\n\n")[2]
    # Once the JIT has inlined keepOne, its caller has the blocks.
    assert any(site["growing"] for site in under(named, f"JS:keepOne {script}:9:17"))
    assert total(named["sites"], "growth_bytes_per_minute") \
        == pytest.approx(BUFFER_BYTES_PER_MINUTE, rel=0.25)
    assert "Growing: JS:keepOne buffers.js:9 " in named_text and "start node" not in named_text
    assert not any(site["growing"] for site in under(cache, f"JS:make {script}:8:14"))


def test_a_function_is_one_frame_in_every_tier(engine):
    script = """
        function make() { return Buffer.allocUnsafeSlow(5003); }
        %PrepareFunctionForOptimization(make);
        for (let i = 0; i < 40; i++) {
            if (i == 20) %OptimizeFunctionOnNextCall(make);
            make();
        }"""
    report, _ = trace("node", *NODE_NAMES, "--allow-natives-syntax", "-e", script, engine=engine)
    process = only_process(report)
    with open(f"/tmp/perf-{process['pid']}.map") as perf_map:
        os.unlink(perf_map.name)
        assert len(set(re.findall(r":\S*make \[eval\]", perf_map.read()))) > 1
    frames = [frame for site in process["sites"] for frame in site["frames"]
              if "make [eval]" in (frame["function"] or "")]
    assert {frame["function"] for frame in frames} == {"JS:make [eval]:2:22"}
    assert total([site for site in process["sites"] if "JS:make [eval]:2:22" in functions(site)
                  and site["allocated_bytes"] == 5003 * site["allocations"]], "allocations") == 40

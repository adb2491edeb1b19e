"""heaptap under the ulimit -v and -d that it shares with its command."""

import resource
import signal

import pytest

from harness import HEAPTAP, execute, heaptap, program, report, trace, wait_until
from tracing import all_marked

MIB = 1 << 20
KINDS = pytest.mark.parametrize("kind", [resource.RLIMIT_AS, resource.RLIMIT_DATA], ids="vd")


def limited(kind, mib):
    return {"preexec_fn": lambda: resource.setrlimit(kind, (mib * MIB, mib * MIB))}


@KINDS
def test_a_heap_too_large_for_the_tables_still_gives_a_report(engine, kind):
    document, result = trace(program("lives.c"), "keep", 400_000, engine=engine,
                             **limited(kind, 80))
    assert all_marked(document) == [400_000]
    assert document["complete"] or "--max-memory" in result.stderr
    assert "400,000" in heaptap("report", "trace.heap", **limited(kind, 80)).stdout


@KINDS
def test_a_pipeline_is_traced_whole_and_keeps_its_limits(engine, kind):
    command = ["sh", "-c", "cat /proc/self/limits | cat | cat | cat | cat"]
    document, result = trace(*command, engine=engine, **limited(kind, 100))
    assert document["complete"], document["losses"]
    assert result.stdout == execute(*command, **limited(kind, 100)).stdout


@KINDS
def test_debug_files_too_large_to_read_do_not_end_the_trace(engine, kind):
    document, _ = trace("perl", "-e", "$x{$_} = 1 for 1..1000; select undef, undef, undef, 0.5",
                        engine=engine, **limited(kind, 64))
    assert document["complete"] and document["stop_reason"] == "target_ended"


def test_the_command_keeps_its_room(engine):
    """The preload library and its buffers have to be somewhere."""
    command = [program("largest_mapping.c")]
    options = limited(resource.RLIMIT_AS, 100)
    lost = (int(execute(*command, **options).stdout) -
            int(trace(*command, engine=engine, **options)[1].stdout))
    assert lost <= (9 * MIB if engine == "preload" else 2 * resource.getpagesize())


@pytest.mark.parametrize("mib", [24, 32, 48])
def test_a_tight_limit_gives_a_report_or_the_next_step(engine, mib):
    result = heaptap("run", "--engine", engine, "-o", "trace.heap", "--", "sh", "-c", "exit 3",
                     status=None, **limited(resource.RLIMIT_AS, mib))
    if result.returncode == 3 and "ulimit -v" not in result.stderr:
        assert report("trace.heap")["processes"][0]["end_code"] == 3
    else:
        assert result.returncode in (3, 125) and "ulimit -v" in result.stderr, result.stderr


def test_with_no_memory_left_the_command_is_still_awaited(spawn, engine):
    script = f"echo; read go; {program('lives.c')} keep 300000; exec {program('signal_echo.c')}"
    with open("errors", "w") as errors:
        tracer = spawn(HEAPTAP, "run", "--engine", engine, "-o", "trace.heap", "--", "sh", "-c",
                       script, stderr=errors, **limited(resource.RLIMIT_DATA, 1000))
    tracer.stdout.readline()
    resource.prlimit(tracer.pid, resource.RLIMIT_DATA, (4 * MIB, 4 * MIB))
    print(file=tracer.stdin, flush=True)
    assert tracer.stdout.readline() == "ready\n"
    wait_until(lambda: "waiting for it to end" in open("errors").read(), 10)
    assert "heaptap: out of memory" in open("errors").read()
    tracer.terminate()
    assert int(tracer.stdout.readline()) == signal.SIGTERM
    tracer.communicate(timeout=60)
    assert tracer.returncode == 125

"""Android's binary event log: `events`, `report --format eventlog` and `--event-log`."""

import json
import pathlib
import random
import re
import socket
import struct
import subprocess
import time

import pytest

import liblog
from harness import HEAPTAP, heaptap, needs_root, program, report, trace

MADVISE = bytes.fromhex("224e0000 0302 00 00200000 00 00100000")
MADVISE_LINE = "2023-11-14T22:13:20.500Z  1234  1235 dvm_gc_madvise_info total=8192 zygote=4096\n"
HEAP, GIVEN_BACK, LOCK_WAIT = 1740001, 1740002, 1740003
WORK = ("jq", "-n", "[range(3000) | tostring] | length")


def events(stream, *flags, status=0):
    pathlib.Path("log.bin").write_bytes(stream)
    return heaptap("events", *flags, "log.bin", status=status)


def encode(value):
    if isinstance(value, list):
        return bytes([3, len(value)]) + b"".join(map(encode, value))
    if isinstance(value, str):
        return struct.pack("<BI", 2, len(value.encode())) + value.encode()
    if isinstance(value, float):
        return struct.pack("<Bf", 4, value)
    return struct.pack("<Bi", 0, value) if abs(value) < 2**31 else struct.pack("<Bq", 1, value)


def random_value(chance, depth=0):
    if depth < 4 and chance.random() < 0.4:
        return [random_value(chance, depth + 1) for _ in range(chance.randrange(5))]
    return chance.choice([chance.randint(-999, 999), chance.randint(-2**63, 2**63 - 1),
                          chance.uniform(-1e6, 1e6), "naïve text"[:chance.randrange(11)]])


def test_any_value_is_printed_as_liblog_prints_it():
    chance = random.Random(2)
    stream = b"".join(liblog.record(struct.pack("<I", 42) + encode(random_value(chance)))
                      for _ in range(500))
    ours = [line.split(" 1235 ", 1)[1] for line in events(stream).stdout.splitlines()]
    assert ours == [f"{event.tag} {event.text}" for event in liblog.decode(stream)]


@pytest.mark.parametrize("size_field, size", [(0, 20), (24, 24), (28, 28), (36, 36)])
def test_every_version_of_the_header_is_read(size_field, size):
    header = bytearray(liblog.record(MADVISE)[:28].ljust(size, b"\xff")[:size])
    header[2] = size_field
    assert events(2 * (header + MADVISE)).stdout == 2 * MADVISE_LINE


def test_a_writers_odd_time_does_not_end_the_log():
    odd = bytearray(liblog.record(MADVISE))
    odd[12:20] = struct.pack("<II", 1_699_999_999, 1_500_000_000)
    assert events(odd + liblog.record(MADVISE)).stdout == 2 * MADVISE_LINE


@pytest.mark.parametrize("fields, expected", [
    (["app", 1, "main", 250, "a.c", 7, 50], "file=a.c line=7 sample_percent=50"),
    (["app", 1, "main", 250, "A.java", 7, "get", "-", 9, "put", 50],
     "method=get owner_file=- owner_line=9 owner_method=put sample_percent=50"),
])
def test_older_and_newer_lock_samples_are_named(fields, expected):
    result = events(liblog.record(struct.pack("<I", 20003) + encode(fields)))
    assert result.stdout.endswith(expected + "\n")


@pytest.mark.parametrize("kept", [1, 19, 27, 28, 43])
def test_a_truncated_stream_fails_after_its_whole_records(kept):
    whole = liblog.record(MADVISE)
    result = events(2 * whole + whole[:kept], status=1)
    assert result.stdout == 2 * MADVISE_LINE
    assert "log.bin: truncated in the record at byte 88" in result.stderr


def test_a_damaged_event_does_not_hide_the_next():
    result = events(liblog.record(MADVISE[:-1]) + liblog.record(MADVISE), status=1)
    assert result.stdout.endswith("[20002] [8192, (damaged)\n" + MADVISE_LINE)
    assert "damaged events: 1" in result.stderr


def test_lines_of_text_logs_are_left_out():
    result = events(liblog.record(b"\x04tag\0text\0", log_id=0) + liblog.record(MADVISE))
    assert result.stdout == MADVISE_LINE
    assert "left out: 1" in result.stderr


def test_logcats_text_is_refused_with_the_right_command():
    result = events(b"--------- beginning of events\n01-02 03:04:05.678  1  2 I am_pss: [1]\n",
                    status=1)
    assert "no binary log record" in result.stderr and "logcat -b events -B" in result.stderr


def test_a_live_log_is_printed_as_it_comes(spawn):
    reader = spawn(HEAPTAP, "events", "-", text=False)
    reader.stdin.write(liblog.record(MADVISE))
    reader.stdin.flush()
    assert reader.stdout.readline().decode() == MADVISE_LINE


def fields_of(stream, tag):
    """Each event of a tag as liblog reads it, by the names in the tag file."""
    return [dict(zip(liblog.field_names(tag), event.text[1:-1].split(","), strict=True))
            for event in liblog.decode(stream) if event.tag == f"[{tag}]"]


def assert_summaries_add_up(stream, process):
    summaries = fields_of(stream, HEAP)
    assert {summary["pid"] for summary in summaries} == {str(process["pid"])}
    for field, total in (("allocs", "allocations"), ("alloc_bytes", "allocated_bytes"),
                         ("frees", "frees"), ("freed_bytes", "freed_bytes")):
        assert sum(int(summary[field]) for summary in summaries) == process["totals"][total]
    assert int(summaries[-1]["live_bytes"]) == process["totals"]["live_bytes"]


def event_log(*flags):
    return heaptap("report", "trace.heap", "--format", "eventlog", *flags, text=False).stdout


def test_liblog_reads_a_profiles_events(engine):
    began = time.time()
    [process] = trace(*WORK, engine=engine, flags=["--interval", "10ms"])[0]["processes"]
    stream = event_log()
    assert_summaries_add_up(stream, process)
    times = [event.seconds for event in liblog.decode(stream)]
    assert times == sorted(times) and began <= times[0] and times[-1] <= time.time()

    ours = events(stream).stdout
    for summary in fields_of(stream, HEAP):
        assert " ".join(f"{name}={value}" for name, value in summary.items()) in ours
    assert "dvm_" not in ours


@needs_root
def test_trims_and_lock_waits_become_events():
    [process] = trace(program("trim_and_wait.c"))[0]["processes"]
    stream = event_log("--dalvik-tags")
    given_back = sum(int(trim["bytes"]) for trim in fields_of(stream, GIVEN_BACK))
    assert given_back == process["given_back_bytes"] > 2**20
    pid, calls, size = map(int, fields_of(stream, GIVEN_BACK)[0].values())
    assert bytes.fromhex("e28c1a00 0303") + struct.pack(
        "<BiBqBq", 0, pid, 1, calls, 1, size) in stream
    [wait] = [wait for wait in fields_of(stream, LOCK_WAIT) if wait["size"] == "4321"]
    assert (wait["thread"], wait["call"], wait["caller"]) == ("waiter", "malloc", "wait_for_lock")
    assert int(wait["time_us"]) >= 50000 and wait["sample_percent"] == "100"

    ours = events(stream).stdout
    assert sum(map(int, re.findall(r"dvm_gc_madvise_info total=(\d+)", ours))) == given_back
    name, live_bytes = re.findall(r"dvm_gc_info process=(\S+) .*? live_bytes=(\d+)", ours)[-1]
    assert name == "trim_"
    assert int(live_bytes) == pytest.approx(process["totals"]["live_bytes"], rel=0.016)


@pytest.fixture
def mock_logd():
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as server:
        server.bind("logdw")
        yield server


def test_events_are_sent_while_the_target_runs(engine, mock_logd, spawn):
    tracer = spawn(HEAPTAP, "run", "--engine", engine, "--event-log=logdw", "-o", "trace.heap",
                   "--", "jq", "length", stderr=subprocess.DEVNULL)
    mock_logd.settimeout(60)
    datagrams = [mock_logd.recv(5000)]
    tracer.stdin.close()
    mock_logd.settimeout(0.05)
    while True:
        has_ended = tracer.poll() is not None
        try:
            datagrams.append(mock_logd.recv(5000))
        except TimeoutError:
            if has_ended:
                break

    stream = b""
    for datagram in datagrams:
        log_id, _, seconds, nanoseconds = struct.unpack_from("<BHII", datagram)
        assert log_id == 2 and abs(seconds - time.time()) < 600
        stream += liblog.record(datagram[11:], seconds, nanoseconds)
    document = report("trace.heap")
    assert document["losses"] == {}
    assert_summaries_add_up(stream, document["processes"][0])


def assert_only_events_are_lost(path, cause, engine):
    document, result = trace(*WORK, engine=engine, flags=[f"--event-log={path}"])
    assert result.stdout == "3000\n" and cause in result.stderr
    assert document["complete"] and list(document["losses"]) == ["event_log"]


def test_a_missing_socket_is_a_counted_loss(engine):
    assert_only_events_are_lost("nobody-listens", "No such file", engine)


def test_a_full_socket_is_a_counted_loss(engine, mock_logd):
    # A sender runs out of room before the queue does, so it takes many.
    for _ in range(10000):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as sender:
            try:
                sender.sendto(b"x", "logdw")
            except BlockingIOError:
                break
    assert_only_events_are_lost("logdw", "it is full", engine)


@needs_root
def test_bench_times_both_ways_and_names_the_stand_in():
    results = json.loads(heaptap("bench", "--events", "--format", "json").stdout)["benchmarks"]
    by_name = {result["name"]: result for result in results}
    for way in ("bpf_ring", "log_socket"):
        latency, delay = by_name[f"{way}/latency"], by_name[f"{way}/delay"]
        assert 0 < latency["p50"] <= latency["p90"] <= latency["p99"] <= latency["max"]
        assert latency["p50"] < delay["p50"]
    assert "log_socket was a stand-in for logd" in heaptap("bench", "--events").stdout

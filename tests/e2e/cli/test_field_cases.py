"""Situations in which other heap profilers have failed their users, and real servers."""

import os
import re
import signal
import socket

import pytest

from harness import attach, heaptap, needs_root, program, trace, wait_until
from heaps import MIB, shapes_program
from sites import assert_sites_add_up, functions, of_size, under
from tracing import MARKED_BYTES, children, finish, linked_with, only_process


def answers(text):
    return text.split("\n\n")[1]


@needs_root
def test_a_kill_for_memory_leaves_a_whole_report(engine, cgroup_of_200_mib):
    report, result = trace("sh", "-c", 'echo $$ > "$0"; exec "$1" hoard', cgroup_of_200_mib,
                           program("field_cases.c"), engine=engine, status=128 + signal.SIGKILL)
    victim = report["processes"][-1]
    assert report["complete"] and victim["ending"] == "out_of_memory"
    assert under(victim, "hoard")[0]["live_bytes"] == pytest.approx(200 * MIB, rel=0.05)
    assert "was killed for lack of memory" in result.stderr.splitlines()[0]
    assert re.search("RSS was seen to reach.* hoard", answers(result.stderr), re.DOTALL)


def test_ten_times_the_calls_make_no_larger_profile(engine):
    def profile_bytes(rounds):
        report, _ = trace(program("field_cases.c"), "churn", engine=engine, input=f"{rounds}\n",
                          flags=("--interval", "1m"))
        sites = under(only_process(report), "churn_at")
        assert [site["allocations"] for site in sites] == [rounds] * 10
        return os.path.getsize("trace.heap")

    # Only the histograms of lifetimes fill out, and they have a fixed number of bins.
    assert profile_bytes(10_000) < profile_bytes(1_000) + 2000


def test_thirty_threads_share_one_site(engine):
    pairs = 200  # The ring holds all their stacks, even if the threads leave heaptap no CPU time.
    process = only_process(trace(linked_with("glibc", "operators.cc"), "race", pairs,
                                 engine=engine)[0])
    site = of_size(process, MARKED_BYTES)
    assert (site["allocations"], site["live_blocks"]) == (30 * pairs, 0)
    assert_sites_add_up(process)


@pytest.mark.parametrize("flag", ["-fomit-frame-pointer", "-fno-omit-frame-pointer"])
def test_a_short_pie_program_names_the_caller_of_new(engine, flag):
    process = only_process(trace(program("wrappers.cc", "-pie", "-fPIE", flag), engine=engine)[0])
    [site] = under(process, "by_new")
    assert functions(site)[site["culprit"]:][:2] == ["by_new()", "main"]


@needs_root
def test_address_space_is_not_taken_for_memory():
    _, result = trace(program("field_cases.c"), "reserve")
    assert "1.1 GiB still mapped" in result.stderr and "mapped" not in answers(result.stderr)


def test_huge_pages_are_among_the_answers(engine):
    report, result = trace(shapes_program(), 64, "huge", engine=engine, input="")
    if only_process(report)["memory"]["huge_page_bytes"] < 32 * MIB:
        pytest.skip("the kernel gave no transparent huge pages")
    assert "in transparent huge pages" in answers(result.stderr)
    assert "free memory" not in answers(result.stderr)


NGINX_CONF = """
    daemon off; user root; worker_processes 2; pid nginx.pid;
    events {{}}
    http {{
        access_log off;
        client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .;
        uwsgi_temp_path .; scgi_temp_path .;
        server {{ listen unix:{folder}/socket; return 200 hello; }}
    }}"""


def get_hello():
    with socket.socket(socket.AF_UNIX) as client:
        client.connect("socket")
        client.sendall(b"GET / HTTP/1.0\r\n\r\n")
        assert client.makefile("rb").read().endswith(b"hello")


@needs_root
def test_nginx_through_a_reload(spawn, tmp_path):
    (tmp_path / "nginx.conf").write_text(NGINX_CONF.format(folder=tmp_path))
    master = spawn("nginx", "-p", tmp_path, "-e", "stderr", "-c", "nginx.conf")
    try:
        wait_until(lambda: len(children(master.pid)) == 2)
        old = set(children(master.pid))
        tracer = attach(spawn, master.pid)
        get_hello()
        master.send_signal(signal.SIGHUP)
        wait_until(lambda: len(now := children(master.pid)) == 2 and old.isdisjoint(now))
        new = set(children(master.pid))
        for _ in range(200):
            get_hello()
        report = finish(tracer)
    finally:
        master.terminate()
        master.wait()
    endings = {process["pid"]: process["ending"] for process in report["processes"]}
    assert {pid for pid in endings if endings[pid] == "running"} == {master.pid, *new}
    assert set(endings) == {master.pid, *old, *new}
    assert report["complete"], report["losses"]
    for process in report["processes"]:
        assert_sites_add_up(process)
    leader = re.search(r"^== .*", heaptap("report", "trace.heap").stdout, re.MULTILINE)[0]
    assert "still running" in leader

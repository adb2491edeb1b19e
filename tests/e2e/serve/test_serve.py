"""heaptap serve, with Prometheus, promtool and pprof as its clients."""

import contextlib
import gzip
import json
import os
import pathlib
import re
import select
import socket
import struct
import subprocess
import time
import urllib.parse
import uuid

import pytest

from harness import HEAPTAP, ROOT, execute, heaptap, needs_root, program, wait_until
from scrapers import ALLOY_TIMEOUT_SECONDS, Pprof, alloy_forwards
from serving import Server, get, start_service
from tracing import takes_traps

pytestmark = needs_root

AS_NOBODY = ("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups")
IDLE_SECONDS = 10
LONG_TRACE = b"GET /debug/pprof/heap?seconds=300 HTTP/1.1\r\nHost: localhost\r\n\r\n"


@pytest.fixture
def service(spawn):
    return start_service(spawn)


@pytest.fixture
def server(spawn, service):
    return Server(spawn, service.pid)


def unique_name():
    return uuid.uuid4().hex[:8] + "svc"


def test_metrics_need_no_probes_and_pass_promtool(spawn):
    service = start_service(spawn, os.fsdecode(b'a"b\\\n\x1b\xff'))
    server = Server(spawn, service.pid, service.pid)
    text = server.get("/metrics").body.decode()
    execute("promtool", "check", "metrics", input=text)
    assert text.count("heaptap_target_up{") == 1 and "\x1b" not in text

    def total(name):
        return sum(map(int, re.findall(rf"^heaptap_{name}{{.*}} (\d+)$", text, re.MULTILINE)))

    assert total("ledger_bytes") == total("rss_bytes") > 0
    assert total("rss_bytes") >= total("pss_bytes") >= total("private_bytes") > 0
    assert total("rss_bytes") >= total("mapping_rss_bytes") > total("rss_bytes") / 2
    assert server.values("descriptor_bytes") == server.values("unjoined_threads") == [0]
    [first] = server.values("mallinfo_bytes", field="uordblks", pid=service.pid)
    wait_until(lambda: server.values("mallinfo_bytes", field="uordblks")[0] > first + 100_000)
    assert not takes_traps(service.pid)


def test_pprof_reads_a_trace_that_the_metrics_then_count(server, service, tmp_path, monkeypatch):
    monkeypatch.setenv("PPROF_TMPDIR", str(tmp_path))
    raw = execute("go", "tool", "pprof", "-raw",
                  f"http://127.0.0.1:{server.port}/debug/pprof/heap?seconds=1").stdout
    assert "remember_forever" in raw and not takes_traps(service.pid)
    samples = re.findall(r"^ +(\d+) +(\d+) +\d+ +\d+: ", raw, re.MULTILINE)
    allocations, allocated_bytes = (sum(map(int, column)) for column in zip(*samples))
    assert server.values("allocations_total") == [allocations]
    assert server.values("allocation_size_bytes_count") == [allocations]
    assert server.values("allocation_size_bytes_sum") == [allocated_bytes]
    small, middling, large = (server.values("allocation_size_bytes_bucket", le=limit)[0]
                              for limit in (31, 511, 2047))
    assert 24 * small + 300 * (middling - small) + 2000 * (large - middling) == allocated_bytes

    assert server.get("/debug/pprof/allocs?seconds=0.2").status == 200
    assert server.values("traces_total") == [2]
    assert server.values("allocations_total")[0] > allocations
    execute("promtool", "check", "metrics", input=server.get("/metrics").body.decode())


def test_a_scraper_as_it_comes_gets_sums_in_time(server):
    window = Pprof(server.get("/debug/pprof/allocs?seconds=0.1").body)
    assert window.duration_ns and not window.comments
    before = server.values("allocations_total")[0], server.values("traced_seconds_total")[0]
    first = Pprof(server.get("/debug/pprof/allocs").body)
    assert server.values("traced_seconds_total")[0] - before[1] < ALLOY_TIMEOUT_SECONDS - 3
    assert sum(first.by_key(("alloc_objects", "count")).values()) == (
        server.values("allocations_total")[0] - before[0])
    assert not first.duration_ns, "Parca would take the sums for one interval's allocations"


def test_alloy_gets_the_rate_that_was_traced_however_long_it_pauses(server):
    def scrape(path):
        reply = server.get(f"/debug/pprof/{path}?seconds=0.3", **{"User-Agent": "Alloy/v1.8.0"})
        return (Pprof(reply.body), *server.values("allocated_bytes_total"),
                *server.values("traced_seconds_total"))

    previous = scrape("allocs")
    for pause, path in (0, "allocs"), (1, "heap"):
        time.sleep(pause)
        current = scrape(path)
        seconds, forwarded = alloy_forwards(previous[0], current[0])
        rate = (current[1] - previous[1]) / (current[2] - previous[2])
        assert sum(values["alloc_space"] for values in forwarded.values()) == pytest.approx(
            rate * seconds, rel=0.001)
        leak = forwarded["remember_forever"]
        assert leak["inuse_space"] == 2000 * leak["inuse_objects"] > 0
        assert len(current[0].samples) == len({sample.key for sample in current[0].samples})
        previous = current


def test_sums_keep_the_stacks_that_have_gone_quiet(spawn):
    target = spawn("/usr/bin/python3", "-uc", "import sys; print()\n"
                   "for line in sys.stdin: eval(line); print()")
    target.stdout.readline()
    server = Server(spawn, target.pid)
    sums = []
    for work in "bytes(50_000_000)", "[0] * 1_000_000", "0":
        with server.connect(b"GET /debug/pprof/allocs?seconds=1 HTTP/1.0\r\n"
                            b"User-Agent: Alloy/v1.8.0\r\n\r\n") as client:
            wait_until(lambda: takes_traps(target.pid))
            while not select.select([client], [], [], 0.1)[0]:
                print(work, file=target.stdin, flush=True)
                target.stdout.readline()
            sums.append(Pprof(client.makefile("rb").read().split(b"\r\n\r\n", 1)[1]))
    [(key, total)] = sums[0].by_key(("alloc_space", "bytes")).most_common(1)
    assert total > 50_000_000
    [first], [last] = ([sample for sample in each.samples if sample.key == key]
                       for each in (sums[0], sums[2]))
    assert last.functions == first.functions and last.values["alloc_space", "bytes"] == total
    assert not sums[1].by_key(("alloc_space", "bytes")) - sums[2].by_key(("alloc_space", "bytes"))


def test_prometheus_scrapes_it_as_the_example_says(spawn, server, service):
    example = ROOT / "packaging" / "prometheus.yml"
    execute("promtool", "check", "config", example)
    pathlib.Path("prometheus.yml").write_text(
        example.read_text().replace("9779", str(server.port)).replace("30s", "500ms"))
    prometheus = spawn("prometheus", "--config.file=prometheus.yml", "--storage.tsdb.path=data",
                       "--web.listen-address=127.0.0.1:0", stderr=subprocess.PIPE)
    port = next(int(found[1]) for line in prometheus.stderr
                if (found := re.search(r'"Listening on" address=127.0.0.1:(\d+)', line)))

    def query(expression):
        reply = get(port, "/api/v1/query?" + urllib.parse.urlencode({"query": expression}))
        return reply.status == 200 and json.loads(reply.body)["data"]["result"]

    [series] = wait_until(lambda: query('deriv(heaptap_ledger_bytes{part="heap_in_use"}[1m]) > 0'))
    assert series["metric"]["pid"] == str(service.pid)


def test_the_units_capabilities_are_enough_for_another_users_process(spawn):
    unit = (ROOT / "packaging" / "heaptap-serve@.service").read_text()
    kept = ",".join(f"+{name.lower()}" for name in re.findall(r"\bCAP_(\w+)", unit))
    binary = pathlib.Path(program("service.c"))
    service = spawn(*AS_NOBODY, f"./{binary.name}", cwd=binary.parent)
    service.stdout.readline()
    server = Server(spawn, service.pid,
                    launcher=("setpriv", "--no-new-privs", f"--bounding-set=-all,{kept}"))
    assert server.values("mallinfo_bytes", field="uordblks")[0] > 0
    assert b"remember_forever" in gzip.decompress(server.get("/debug/pprof/heap?seconds=0.5").body)


def test_a_name_is_followed_through_restarts_and_a_pid_is_not(spawn):
    name = unique_name()
    first = start_service(spawn, name)
    server = Server(spawn, name, first.pid)
    assert server.values("target_up") == [1, 1]
    first.kill()
    wait_until(lambda: server.values("target_up") == [0, 0])
    assert server.values("rss_bytes") == []
    refusal = server.get(f"/debug/pprof/heap?target={name}")
    assert refusal.status == 503 and name in refusal.body.decode()

    second = start_service(spawn, name)
    wait_until(lambda: server.values("rss_bytes", target=name, pid=second.pid))
    assert server.values("target_up") == [1, 0]
    assert server.get(f"/debug/pprof/heap?seconds=0.1&target={name}").status == 200
    assert server.get("/debug/pprof/heap?seconds=0.1").status == 400


def test_descendants_have_their_own_series(spawn):
    parent = spawn("sh", "-c", '"$0"; :', program("service.c"))
    parent.stdout.readline()
    assert len(Server(spawn, parent.pid).values("rss_bytes")) == 2
    assert len(Server(spawn, parent.pid, "--no-children").values("rss_bytes")) == 1
    parent.stdin.close()


@pytest.mark.parametrize("abruptly", [False, True])
def test_traces_do_not_stack_up_and_end_with_their_client(server, service, abruptly):
    with server.connect(LONG_TRACE) as client:
        wait_until(lambda: takes_traps(service.pid))
        for _ in range(50):
            refusal = server.get("/debug/pprof/heap?seconds=1")
            assert refusal.status == 429 and 0 < int(refusal.headers["Retry-After"]) <= 301
        assert server.values("target_up") == [1]
        client.sendall(LONG_TRACE[:10])
        if abruptly:
            client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    wait_until(lambda: server.values("traces_total") == [1])
    assert not takes_traps(service.pid)


def test_a_trace_leaves_nothing_open(server):
    before = server.descriptors()
    assert server.get("/debug/pprof/heap?seconds=0.1").status == 200
    wait_until(lambda: server.descriptors() == before)


def test_stopping_it_ends_a_trace(server, service):
    with server.connect(LONG_TRACE):
        wait_until(lambda: takes_traps(service.pid))
        server.process.terminate()
        assert server.process.wait(timeout=30) == 0
    assert service.poll() is None and not takes_traps(service.pid)


def test_the_overhead_limit_holds_within_and_between_traces(spawn, service):
    server = Server(spawn, service.pid, "--max-overhead", "0.001")
    assert server.get("/debug/pprof/heap?seconds=300").status == 200
    assert server.values("traces_cut_short_total") == [1]
    refusal = server.get("/debug/pprof/heap?seconds=1")
    assert refusal.status == 429 and b"overhead limit" in refusal.body


def test_bad_requests_are_refused(server):
    for query in "seconds=0", "seconds=-1", "seconds=301", "seconds=1e99", "seconds=", "seconds", \
            "seconds=%3Cb%3E%1b%ff", "target=other":
        reply = server.get(f"/debug/pprof/heap?{query}")
        assert reply.status == 400 and reply.headers["Content-Type"].startswith("text/plain")
        assert "\x1b" not in reply.body.decode()
    assert server.get("/elsewhere").status == 404
    assert server.get("/debug/pprof/heap", "HEAD").status == 501
    for request in (b"\0\xff\r\n\r\n", b"GET /metrics HTTP/9\r\n\r\n",
                    b"GET /metrics HTTP/1.1\r\nX: " + b"x" * 20000 + b"\r\n\r\n",
                    b"GET /metrics HTTP/1.1\r\nContent-Length: 999999999\r\n\r\n"):
        with server.connect(request) as client:
            assert re.match(rb"HTTP/\d\.\d 4\d\d ", client.recv(100))
    assert server.values("traces_total") == server.values("traces_failed_total") == [0]


def test_a_web_page_can_neither_start_a_trace_nor_read_an_answer(server):
    trace = "/debug/pprof/heap?seconds=0.1"
    for header in {"Sec-Fetch-Site": "cross-site"}, {"User-Agent": "Mozilla/5.0 (X11; Linux)"}:
        assert server.get(trace, **header).status == 403
        assert server.get("/metrics", **header).status == 200
    for host in "page.example", f"127.0.0.1.example:{server.port}", "localhost.example":
        assert [server.get(path, Host=host).status for path in (trace, "/metrics")] == [403, 403]
    for host in "localhost", "LOCALHOST:80", "[::1]", "[::1]:9779", "127.0.0.2:1":
        assert server.get("/metrics", Host=host).status == 200
    assert server.values("traces_total") == [0]


def test_a_long_answer_reaches_a_client_that_is_slow_and_sends_no_more(spawn):
    parent = spawn("sh", "-c", "for _ in $(seq 200); do cat <&3 & done 3<&0; echo; wait")
    parent.stdout.readline()
    server = Server(spawn, parent.pid)
    wait_until(lambda: server.get("/metrics").status == 200)
    with socket.socket() as slow, server.connect(b"GET /metrics HTTP/1.0\r\n\r\n") as closing:
        closing.shutdown(socket.SHUT_WR)
        answers = [closing.makefile("rb").read()]
        slow.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        slow.connect(("127.0.0.1", server.port))
        slow.sendall(b"GET /metrics HTTP/1.0\r\n\r\n")
        stream = slow.makefile("rb")
        for _ in range(IDLE_SECONDS + 1):
            stream.read(16384)
            time.sleep(1)
        answers.append(stream.read())
    for answer in answers:
        assert len(answer) > 100_000
        assert answer.splitlines()[-1].startswith(b"heaptap_free_size_bytes_count")


def test_requests_sent_ahead_are_not_hoarded(server):
    with server.connect() as client, pytest.raises((TimeoutError, ConnectionError)):
        client.settimeout(1)
        for _ in range(100):
            client.sendall(b"GET /metrics HTTP/1.1\r\n\r\n" * 40_000)
    assert server.values("target_up") == [1]


def test_slow_and_many_clients_stall_nobody(spawn, service):
    server = Server(spawn, service.pid, launcher=("prlimit", "--nofile=64:1024"))
    whole = b"GET /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n"
    with contextlib.ExitStack() as stack:
        for request in [b"", b"GET /met", whole * 200] * 10 + [b"GET /debug/pprof/heap HT"] * 300:
            stack.enter_context(server.connect(request))
        crowd = [stack.enter_context(server.connect(whole)) for _ in range(300)]
        assert all(client.recv(15) == b"HTTP/1.1 200 OK" for client in crowd)
        assert server.get("/debug/pprof/heap?seconds=0.1").status == 200


def test_it_recovers_from_running_out_of_descriptors(spawn, service):
    server = Server(spawn, service.pid, launcher=("prlimit", "--nofile=40"))
    with contextlib.ExitStack() as stack:
        for _ in range(100):
            stack.enter_context(server.connect())
        wait_until(lambda: server.descriptors() == 40)
    wait_until(lambda: server.values("target_up") == [1])


def test_mistakes_are_errors_at_the_start(server, service):
    assert "no process" in heaptap("serve", unique_name(), "--listen", "0", status=1).stderr
    assert "in use" in heaptap("serve", service.pid, "--listen", f"localhost:{server.port}",
                               status=1).stderr
    for address in "", "65536", "127.0.0.1", "no-number:80", ":80", "::1:80", "127.0.0.1:80x":
        assert "numeric" in heaptap("serve", service.pid, "--listen", address, status=2).stderr
    unprivileged = execute(*AS_NOBODY, "./heaptap", "serve", service.pid, "--listen", "0",
                           cwd=HEAPTAP.parent, status=1)
    assert "root" in unprivileged.stderr

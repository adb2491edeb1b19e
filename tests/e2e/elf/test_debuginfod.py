"""Debug files on demand, from Debian's debuginfod and from bad servers, all on loopback."""

import http.server
import json
import os
import pathlib
import platform
import pty
import re
import shutil
import signal
import socket
import subprocess
import threading

import pytest

from elf_tools import address_of, build_id
from harness import BUILD, HEAPTAP, IS_ROOT, execute, heaptap, program, report, trace, wait_until

DEBIAN_URL = "http://127.0.0.1:8002"
STATIC = BUILD / f"heaptap-static-{platform.machine().replace('aarch64', 'arm64')}"


@pytest.fixture(params=[HEAPTAP, STATIC], ids=["dynamic", "static"])
def binary(request):
    if not request.param.exists():
        pytest.skip("needs `make static`")
    return request.param


def asking(url, cache="cache", **more):
    return {**os.environ, "DEBUGINFOD_URLS": url, "DEBUGINFOD_CACHE_PATH": os.path.abspath(cache),
            "no_proxy": "127.0.0.1", **more}


def stripped(original):
    execute("strip", "-o", "bare", original)
    return "./bare"


def twin(number):
    return program("inlined.cc", f"-DVARIANT={number}")


@pytest.fixture
def profile():
    trace(stripped(program("frames.c")), engine="preload")
    return "trace.heap"


def is_named(result):
    return "holds_inlined" in result.stdout


def folded(binary, profile, *before, **options):
    return execute(*before, binary, "report", profile, "--format", "folded", "--metric",
                   "allocations", **options)


@pytest.fixture(scope="module")
def beside_debuginfod(tmp_path_factory):
    """The words that run a command in the server's own network, where it is at DEBIAN_URL."""
    if not IS_ROOT:
        pytest.skip("debuginfod listens on every address, and a network of its own needs root")
    folder = tmp_path_factory.mktemp("served")
    for source in program("frames.c"), program("order_book.cc"):
        execute("objcopy", "--only-keep-debug", source, folder / f"{source.name}.debug")
    twins = [shutil.copy(twin(number), folder / f"twin{number}") for number in (1, 2)]
    execute("dwz", "-m", folder / "shared", "-M", "/nowhere/shared", *twins)
    server = subprocess.Popen(
        ["unshare", "--net", "sh", "-c",
         'ip link set lo up && echo && exec debuginfod -p 8002 -d :memory: -F "$0"', folder],
        stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    words = ["nsenter", f"--net=/proc/{server.pid}/ns/net"]

    def serves(path):
        return not execute(*words, "debuginfod-find", "debuginfo", path, status=None,
                           env=asking(DEBIAN_URL, tmp_path_factory.mktemp("cache"))).returncode

    try:
        assert server.stdout.readline() == b"\n"
        for path in folder.iterdir():
            wait_until(lambda: serves(path))
        yield words
    finally:
        server.kill()
        server.wait()


class Mock(http.server.BaseHTTPRequestHandler):
    """Answers every request with the server's `body`, of which it holds back `withheld` bytes."""

    def do_GET(self):
        server = self.server
        server.requests.append(self.path)
        self.send_response(200 if server.body else 404)
        self.send_header("Content-Length", str(len(server.body)))
        self.end_headers()
        self.wfile.write(server.body[:len(server.body) - server.withheld])
        if server.withheld:
            server.released.wait()
            self.wfile.write(server.body[-server.withheld:])

    def log_message(self, *_):
        pass


@pytest.fixture
def mock():
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Mock)
    server.url = f"http://127.0.0.1:{server.server_port}"
    server.requests, server.released = [], threading.Event()
    server.body, server.withheld = program("frames.c").read_bytes(), 0
    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    yield server
    server.released.set()
    server.shutdown()
    server.server_close()


def test_report_downloads_once_into_the_usual_cache(binary, profile, beside_debuginfod):
    env = asking(DEBIAN_URL, XDG_CACHE_HOME=os.path.abspath("caches"))
    del env["DEBUGINFOD_CACHE_PATH"]
    assert is_named(folded(binary, profile, *beside_debuginfod, env=env))

    env["DEBUGINFOD_URLS"] = "file:///nowhere"
    assert is_named(folded(binary, profile, env=env))
    execute("debuginfod-find", "debuginfo", "./bare", env=env)
    del env["DEBUGINFOD_URLS"]
    assert not is_named(folded(binary, profile, env=env))


def test_symbolize_also_gets_the_file_that_dwz_shares(binary, beside_debuginfod):
    addresses = [hex(address_of(twin(1), "main") + offset) for offset in range(0, 60, 3)]
    result = execute(*beside_debuginfod, binary, "symbolize", "--lines", stripped(twin(1)),
                     *addresses, env=asking(DEBIAN_URL))
    assert result.stdout == heaptap("symbolize", "--lines", twin(1), *addresses).stdout
    assert result.stderr == ""
    assert len(list(pathlib.Path("cache").glob("*/debuginfo"))) == 2


def test_scan_names_its_holders(binary, spawn, beside_debuginfod):
    target = spawn(stripped(program("order_book.cc")), 20000, 0, env={"SECRET": "x"})
    assert target.stdout.readline() == "ready\n"
    result = execute(*beside_debuginfod, binary, "scan", target.pid, "--stop", "--format", "json",
                     env=asking(DEBIAN_URL))
    assert json.loads(result.stdout)["processes"][0]["scan"]["holders"][0]["name"] == "g_orders"


def test_only_files_that_lack_names_are_asked_for(profile, mock):
    trace(program("frames.c"), engine="preload", profile="named.heap")
    folded(HEAPTAP, "named.heap", env=asking(mock.url))
    heaptap("symbolize", program("frames.c"), "0", env=asking(mock.url))
    assert mock.requests == []
    assert is_named(folded(HEAPTAP, profile, env=asking(mock.url)))
    assert mock.requests == [f"/buildid/{build_id('bare')}/debuginfo"]


def test_a_trace_is_saved_before_a_download_that_a_signal_ends(spawn, mock):
    mock.withheld = 100
    tracer = spawn(HEAPTAP, "run", "--engine", "preload", "-o", "trace.heap", "--",
                   stripped(program("frames.c")), env=asking(mock.url, DEBUGINFOD_MAXTIME="0"),
                   stderr=subprocess.PIPE)
    wait_until(lambda: mock.requests)
    assert report("trace.heap")["processes"][0]["sites"]
    tracer.send_signal(signal.SIGINT)
    assert "No symbols for some frames of bare" in tracer.communicate(timeout=30)[1]
    assert tracer.returncode == 0


def test_a_terminal_shows_the_progress(binary, spawn, profile, mock):
    mock.withheld = len(mock.body) // 2
    ours, theirs = pty.openpty()
    reporter = spawn(binary, "report", profile, env=asking(mock.url), stderr=theirs)
    os.close(theirs)
    with open(ours, "rb", buffering=0) as terminal:
        shown = b""
        while b"downloading the debug file for bare: 50%" not in shown:
            shown += terminal.read(100)
        mock.released.set()
        assert "allocate" in reporter.communicate()[0]


def test_a_server_that_is_down(binary, profile):
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        result = folded(binary, profile, env=asking(f"http://127.0.0.1:{bound.getsockname()[1]}"))
    assert "bare+0x" in result.stdout
    assert re.fullmatch("heaptap: no debug file for bare .* refused. Check DEBUGINFOD_URLS\n",
                        result.stderr)


def test_a_server_that_is_slow(binary, profile, mock):
    mock.withheld = 100
    result = folded(binary, profile, env=asking(mock.url, DEBUGINFOD_MAXTIME="1"))
    assert "bare+0x" in result.stdout and "too slow" in result.stderr
    mock.released.set()
    assert is_named(folded(binary, profile, env=asking(mock.url)))


@pytest.mark.parametrize("fault", ["another build", "cut short", "a web page"])
def test_a_wrong_file_is_not_used_or_kept(profile, mock, fault):
    right = mock.body
    mock.body = {"another build": program("frames.c", "-O0").read_bytes(),
                 "cut short": right[:len(right) // 2], "a web page": b"<p>Log in"}[fault]
    result = folded(HEAPTAP, profile, env=asking(mock.url))
    assert not is_named(result) and "ignored what debuginfod sent for bare" in result.stderr
    mock.body = right
    assert is_named(folded(HEAPTAP, profile, env=asking(mock.url)))


def test_a_server_that_lacks_the_file(binary, profile, mock):
    mock.body = b""
    for _ in range(2):
        result = folded(binary, profile, env=asking(mock.url))
        assert result.stderr == "heaptap: debuginfod has no debug file for bare\n"
    assert len(mock.requests) == 1


def test_only_the_static_build_needs_the_client_program(binary, profile, mock):
    result = folded(binary, profile, env=asking(mock.url, PATH="/nowhere"))
    assert is_named(result) == (binary == HEAPTAP)
    assert ("install debuginfod-find" in result.stderr) == (binary == STATIC)


def test_the_notice_names_the_package():
    document, result = trace("sort", "/etc/passwd", engine="preload")
    assert "install coreutils-dbgsym from" in result.stderr
    assert any("install coreutils-dbgsym from" in notice for notice in document["notices"])
    _, result = trace(shutil.copy("/usr/bin/sort", "./sort"), "/etc/passwd", engine="preload")
    assert "No symbols" in result.stderr and "dbgsym" not in result.stderr


def test_symbols_of_another_build_are_said_not_to_match(profile):
    os.mkdir("old")
    shutil.copy(program("frames.c", "-O0"), "old/any-name")
    notices = report(profile, "--symbols", "old")["notices"]
    assert [notice.split(".")[0] for notice in notices] == [
        "Nothing under --symbols has the build id of bare"]
    assert "nothing under --symbols" in heaptap("symbolize", "--symbols", "old", "bare", "0").stderr

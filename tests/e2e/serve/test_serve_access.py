"""Who may start a trace under heaptap serve."""

import gzip
import pathlib
import subprocess

import pytest

from harness import heaptap, needs_root, program, wait_until
from serving import TRACE, Server, as_user, ask, start_service
from tracing import takes_traps

pytestmark = needs_root

OWNER, STRANGER = 65533, 65534
TOKEN = "9f86d081884c7d65+/9a2feaa0c55ad015="


def service_under(spawn, *launcher):
    binary = pathlib.Path(program("service.c"))
    service = spawn(*launcher, f"./{binary.name}", cwd=binary.parent)
    assert service.stdout.readline() == "ready\n"
    return service


@pytest.mark.parametrize("listen, host", [("127.0.0.1", "127.0.0.1"), ("[::1]", "::1"),
                                          ("[::ffff:127.0.0.1]", "127.0.0.1")])
def test_root_and_the_targets_user_may_trace_and_all_may_read_metrics(spawn, listen, host):
    if "[" in listen and not pathlib.Path("/proc/net/if_inet6").exists():
        pytest.skip("this kernel has no IPv6")
    service = service_under(spawn, *as_user(OWNER))
    server = Server(spawn, service.pid, "--listen", f"{listen}:0")
    assert [ask(server, uid, host=host) for uid in (0, OWNER, STRANGER)] == [200, 200, 403]
    assert ask(server, STRANGER, "/debug/pprof/allocs", host) == 403
    assert ask(server, STRANGER, "/metrics", host) == 200


@pytest.mark.parametrize("ids", ["--ruid", "--euid"])
def test_a_process_that_is_partly_roots_is_not_the_users(spawn, ids):
    server = Server(spawn, service_under(spawn, "setpriv", f"{ids}={OWNER}").pid)
    assert ask(server, OWNER) == 403
    assert server.values("traces_total") == server.values("traces_failed_total") == [0]


def test_a_user_may_not_trace_roots_child_through_a_parent(spawn):
    parent = spawn("/usr/bin/python3", "-c", "import os, subprocess, sys;"
                   f"child = subprocess.Popen('cat'); os.setuid({OWNER}); print(flush=True);"
                   "child.wait()")
    parent.stdout.readline()
    assert ask(Server(spawn, parent.pid), OWNER) == 403
    assert ask(Server(spawn, parent.pid, "--no-children"), OWNER) == 200
    parent.stdin.close()


def test_a_trace_ends_when_a_child_becomes_another_users(spawn):
    script = ("import os, sys; print(flush=True); input()\n"
              f"if not os.fork(): os.setuid({STRANGER})\n"
              "sys.stdin.read()")
    parent = spawn(*as_user(OWNER), "--inh-caps=+setuid", "--ambient-caps=+setuid",
                   "/usr/bin/python3", "-c", script, cwd="/")
    parent.stdout.readline()
    server = Server(spawn, parent.pid)
    client = spawn(*as_user(OWNER), "/usr/bin/python3", "-c", "import urllib.request as r;"
                   "r.build_opener(r.ProxyHandler({})).open("
                   f"'http://127.0.0.1:{server.port}/debug/pprof/heap?seconds=20')",
                   cwd="/", stderr=subprocess.PIPE)
    wait_until(lambda: takes_traps(parent.pid))
    print(file=parent.stdin, flush=True)
    assert "HTTP Error 403" in client.stderr.read()
    parent.stdin.close()


@pytest.mark.parametrize("form", ["{}", "{}\n", " {} \r\n\r\n", "\ufeff{}\r\n"])
def test_a_token_is_required_even_of_root_and_is_enough_for_anyone(spawn, form):
    pathlib.Path("token").write_bytes(form.format(TOKEN).encode())
    server = Server(spawn, start_service(spawn).pid, "--token-file", "token")
    for wrong in None, "Bearer", f"Bearer {TOKEN[:-1]}", f"Bearer {TOKEN}x", f"Basic {TOKEN}":
        for path in TRACE, "/debug/pprof/allocs":
            reply = server.get(path, **{"Authorization": wrong} if wrong else {})
            assert reply.status == 401 and reply.headers["WWW-Authenticate"].startswith("Bearer")
    assert server.values("traces_total") == [0]
    # A scraper sends the file's text, without the white space around it.
    sent = f"bearer {form.format(TOKEN).strip()}".encode()
    # On a busy machine the service may not get to run within one short trace.
    wait_until(lambda: b"remember_forever" in gzip.decompress(
        server.get(TRACE, Authorization=sent).body))


@pytest.mark.parametrize("contents, message", [
    (None, "cannot read"), (b"", "no token"), (b" \n", "no token"), (b"one\ntwo\n", "alone"),
    (b"Bearer abc", "alone"), ("abc".encode("utf-16"), "UTF-16"), (b"a" * 4097, "too long"),
], ids=lambda value: str(value)[:16])
def test_a_bad_token_file_is_an_error_at_the_start(contents, message):
    if contents is not None:
        pathlib.Path("token").write_bytes(contents)
    error = heaptap("serve", "no-such-target", "--listen", "0", "--token-file", "token", status=1)
    assert message in error.stderr

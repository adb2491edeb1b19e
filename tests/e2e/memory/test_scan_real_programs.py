"""Idle servers and runtimes get no false leak."""

import glob
import os
import pathlib
import shutil
import socket
import subprocess
import tempfile

from books import scan
from harness import execute, program, wait_until
from root_places import needs_registers


def children(pid):
    return pathlib.Path(f"/proc/{pid}/task/{pid}/children").read_text().split()


def assert_nothing_lost(pid):
    found = scan(pid)
    assert found["blocks"] > 100 and (found["lost_blocks"], found["unsure_blocks"]) == (0, 0)


def ask(path, request):
    """Returns the connection, which stays open, once the server has answered."""
    client = socket.socket(socket.AF_UNIX)
    wait_until(lambda: client.connect_ex(str(path)) == 0)
    client.sendall(request)
    assert client.recv(100)
    return client


@needs_registers
def test_redis(spawn):
    server = spawn("redis-server", "--port", "0", "--unixsocket", "socket", "--save", "")
    with ask("socket", b"eval \"for i=1,2000 do redis.call('hset', i%50, i, i) end\" 0\r\n"):
        assert_nothing_lost(server.pid)


@needs_registers
def test_nginx(spawn, tmp_path):
    (tmp_path / "nginx.conf").write_text(f"""
        daemon off; user root; pid nginx.pid; events {{}}
        http {{ access_log off; server {{ listen unix:{tmp_path}/s; return 200; }} }}""")
    master = spawn("nginx", "-p", tmp_path, "-e", "stderr", "-c", "nginx.conf")
    try:
        with ask("s", b"GET / HTTP/1.1\r\nHost: x\r\n\r\n"):
            for pid in (master.pid, *children(master.pid)):
                assert_nothing_lost(pid)
    finally:
        master.terminate()
        master.wait()


@needs_registers
def test_postgres(spawn):
    tools = pathlib.Path(max(glob.glob("/usr/lib/postgresql/*/bin")))
    with tempfile.TemporaryDirectory() as folder:
        shutil.chown(folder, "postgres")
        as_postgres = {"user": "postgres", "cwd": folder}
        execute(tools / "initdb", "--no-sync", "data", **as_postgres)
        server = spawn(tools / "postgres", "-D", "data", "-h", "", "-k", folder, "-F",
                       stderr=subprocess.PIPE, **as_postgres)
        try:
            next(line for line in server.stderr if "ready to accept" in line)
            for pid in (server.pid, *children(server.pid)):
                assert_nothing_lost(pid)
        finally:
            server.terminate()
            server.wait()


@needs_registers
def test_python(spawn):
    target = spawn("/usr/bin/python3", "-c", """if True:
        import json, threading
        kept = [json.dumps(list(range(i))) for i in range(500)]
        threading.Thread(target=threading.Event().wait, daemon=True).start()
        print(flush=True); input()""")
    target.stdout.readline()
    assert_nothing_lost(target.pid)


def assert_runtime_is_recognised(spawn, *command):
    """A library loses a block, so that there is at least one to doubt."""
    library = program("lose_at_start.c", "-shared", "-fPIC")
    target = spawn(*command, env={**os.environ, "LD_PRELOAD": str(library)})
    target.stdout.readline()
    found = scan(target.pid)
    assert not found["lost_blocks"] and found["unsure_reason"] == "runtime"


def test_node(spawn):
    assert_runtime_is_recognised(spawn, "node", "-e", "console.log(); process.stdin.resume()")


def test_java(spawn):
    pathlib.Path("Idle.java").write_text("""class Idle {
        public static void main(String[] a) throws Exception {
            System.out.println();
            System.in.read();
        }
    }""")
    assert_runtime_is_recognised(spawn, "java", "-XX:-UsePerfData", "Idle.java")

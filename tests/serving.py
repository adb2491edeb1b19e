"""Starts heaptap serve and a target for it, and sends requests."""

import contextlib
import http.client
import os
import re
import socket
import subprocess

from harness import HEAPTAP, execute, program

TRACE = "/debug/pprof/heap?seconds=0.1"


def get(port, path, method="GET", **headers):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as client:
        client.request(method, path, headers=headers)
        reply = client.getresponse()
        reply.body = reply.read()
        return reply


class Server:
    def __init__(self, spawn, *arguments, launcher=()):
        self.process = spawn(*launcher, HEAPTAP, "serve", "--listen", "0", *arguments,
                             stderr=subprocess.PIPE)
        line = self.process.stderr.readline()
        self.port = int(re.fullmatch(r"heaptap: serving http://\S+:(\d+)/metrics\n", line)[1])

    def get(self, path, method="GET", **headers):
        return get(self.port, path, method, **headers)

    def connect(self, request=b""):
        connection = socket.create_connection(("127.0.0.1", self.port), timeout=60)
        connection.sendall(request)
        return connection

    def descriptors(self):
        return len(os.listdir(f"/proc/{self.process.pid}/fd"))

    def values(self, name, **labels):
        lines = self.get("/metrics").body.decode().splitlines()
        return [float(line.split()[-1]) for line in lines
                if line.startswith(f"heaptap_{name}{{")
                and all(f'{key}="{value}"' in line for key, value in labels.items())]


def start_service(spawn, *name):
    service = spawn(program("service.c"), *name)
    assert service.stdout.readline() == "ready\n"
    return service


def as_user(uid):
    return "setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups"


def ask(server, uid, path=TRACE, host="127.0.0.1"):
    """The status that a user's request gets."""
    client = ("import http.client, sys; c = http.client.HTTPConnection(*sys.argv[1:3]);"
              "c.request('GET', sys.argv[3]); print(c.getresponse().status)")
    return int(execute(*as_user(uid), "/usr/bin/python3", "-c", client, host, server.port, path,
                       cwd="/").stdout)

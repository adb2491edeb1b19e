"""Boots each kernel once. The tests run here, and hand shell scripts to the guest."""

import os
import pathlib
import shlex
import subprocess

import pytest

import harness

ALL_KERNELS = [line.split()[0]
               for line in (harness.ROOT / "tools/vm.d/kernels").read_text().splitlines()[1:]]
CHOSEN = os.environ.get("KERNELS", "5.10-x86_64 6.12-arm64-16k")
KERNELS = ALL_KERNELS if CHOSEN == "all" else CHOSEN.split()
ARM64_PACKAGES = ["--package", "jq", "--package", "libjemalloc2"]
LAST_WORDS = '"$0" "$@"; echo "it\'s done"; echo "on stderr" >&2; exit 3'


def pytest_itemcollected(item):
    """The first test on a kernel also waits for its download and boot."""
    item.add_marker(pytest.mark.timeout(1200))


def words(command):
    return shlex.join(map(str, command))


def static_heaptap(kernel):
    return harness.BUILD / f"heaptap-static-{kernel.split('-')[1]}"


def boot_command(kernel):
    """Downloads what the VM needs; returns tools/vm and its options."""
    choice = ["--kernel", kernel, *ARM64_PACKAGES]
    harness.fetch("vm", "--fetch-only", *choice)
    return [harness.ROOT / "tools/vm", *choice, "--share", harness.ROOT]


def start_script(command):
    """Starts $target, whose input is descriptor 3, and waits for its first line.

    A new file in the shared folder may lose what is written while another process reads it, so
    whatever a script waits for goes to /run.
    """
    return f"""
        lines() {{
            until [ $(wc -l </run/output) -ge $1 ]; do kill -0 $target; sleep 0.1; done
        }}
        start() {{
            rm -f /run/input && mkfifo /run/input && : >/run/output
            {command} </run/input >/run/output & target=$!
            exec 3>/run/input
            lines 1
        }}
        attach() {{
            : >/run/log
            heaptap attach $target --max-overhead none -o trace.heap "$@" 2>/run/log 3>&- &
            tracer=$!
            until grep -q tracing /run/log; do
                kill -0 $tracer || {{ cat /run/log; false; }}
                sleep 0.1
            done
        }}
        stop() {{ exec 3>&-; wait $target; }}
        start
    """


class Guest:
    def __init__(self, kernel, folder):
        self.kernel = kernel
        self.is_arm64 = "arm64" in kernel
        self.tools = "aarch64-linux-gnu-" if self.is_arm64 else ""
        self.heaptap = static_heaptap(kernel)
        self.queue = folder / f"queue-{kernel}"
        self.queue.mkdir()
        self.log = folder / f"log-{kernel}"
        with self.log.open("a") as log:
            self.machine = subprocess.Popen(
                [*boot_command(kernel), "--",
                 "sh", "-c", LAST_WORDS, harness.ROOT / "tests/vm/serve", self.queue, self.heaptap],
                cwd=folder, stdout=subprocess.PIPE, stderr=log, text=True)

    def shut_down(self):
        """Also checks that tools/vm hands on its command's output and status."""
        (self.queue / "stop").touch()
        output, _ = self.machine.communicate(timeout=300)
        assert "on stderr\n" in self.log.read_text()
        assert (output, self.machine.returncode) == ("it's done\n", 3)

    def program(self, source, *flags):
        """Compiles a program for the guest; on arm64, with signed return addresses."""
        flags += ("-mbranch-protection=standard",) if self.is_arm64 else ()
        compiler = self.tools + ("g++" if source.endswith(".cc") else "gcc")
        return harness.program(source, *flags, compiler=compiler)

    def shell(self, script):
        """Runs a script in the current folder, stopping at its first failure; returns stdout."""
        draft, status = self.queue / "draft", self.queue / "status"
        draft.write_text(f"cd {shlex.quote(os.getcwd())}\n{script}\n")
        draft.rename(self.queue / "job")
        harness.wait_until(lambda: status.exists() or self.machine.poll() is not None, 900)
        assert self.machine.poll() is None, "the VM has ended:\n" + self.log.read_text()
        code = status.read_text()
        status.unlink()
        output, errors = ((self.queue / name).read_text() for name in ("stdout", "stderr"))
        assert code == "0\n", output + errors
        return output

    def trace(self, *command, engine="bpf"):
        """The JSON report of a command, read on this machine, and the command's output."""
        output = self.shell(f"heaptap run --engine {engine} -o trace.heap -- {words(command)}")
        return harness.report("trace.heap"), output

    def attach(self, *command, meanwhile=""):
        """Attaches once a command has printed "ready", then ends its stdin; returns its output."""
        self.shell(start_script(words(command)) + f"""
            attach
            {meanwhile}
            stop
            wait
            cp /run/output output""")
        return pathlib.Path("output").read_text().removeprefix("ready\n")


@pytest.fixture(scope="package", params=KERNELS)
def guest(request, tmp_path_factory):
    booted = Guest(request.param, tmp_path_factory.getbasetemp())
    request.addfinalizer(booted.machine.terminate)
    yield booted
    booted.shut_down()

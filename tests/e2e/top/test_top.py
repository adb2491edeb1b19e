"""heaptap top, in tmux."""

import os
import pathlib
import re
import signal

import pytest

from harness import HEAPTAP, execute, heaptap, needs_root, program, report, wait_until
from tracing import Server, takes_traps

pytestmark = needs_root


class Terminal:
    def tmux(self, *arguments, **options):
        return execute("tmux", "-S", "tmux.socket", "-f", os.devnull, *arguments, **options).stdout

    def press(self, *keys):
        self.tmux("send-keys", *keys)

    def screen(self, *flags):
        return self.tmux("capture-pane", "-p", *flags)

    def await_text(self, pattern, *flags):
        return wait_until(lambda: re.search(pattern, self.screen(*flags), re.MULTILINE))

    def start(self, target, options="", before="", limit="none"):
        self.press(f"stty -g >before; {before} {HEAPTAP} top {target.pid} {options} "
                   f"--max-overhead {limit}; "
                   "status=$?; stty -g >after; echo status=$status", "Enter")

    def await_end(self, status=0):
        """Waits for the shell, and checks that the terminal is as it was."""
        self.await_text(f"^status={status}$")
        assert pathlib.Path("before").read_text() == pathlib.Path("after").read_text()
        assert self.tmux("display", "-p", "#{alternate_on} #{cursor_flag}") == "0 1\n"

    def top_pid(self):
        shell = self.tmux("display", "-p", "#{pane_pid}").strip()
        return int(pathlib.Path(f"/proc/{shell}/task/{shell}/children").read_text())


@pytest.fixture
def terminal():
    opened = Terminal()
    opened.tmux("new-session", "-d", "-x", "120", "-y", "30", "bash --norc",
                env={"PATH": os.environ["PATH"], "LANG": "C.UTF-8"})
    yield opened
    opened.tmux("kill-server", status=None)


@pytest.fixture
def service(spawn):
    started = spawn(program("service.c"), os.fsdecode(b"\x1b[2J\xff\xe6\xbc\xa2"))
    assert started.stdout.readline() == "ready\n"
    return started


def first_site(function):
    return rf"SITE *\n.* {function} service\.c"


def test_the_overhead_limit_leaves_its_message_on_the_screen(terminal, spawn):
    server = Server(spawn)
    server.do("spin")
    terminal.start(server, "-o top.heap", limit=30)
    terminal.await_text(rf"(?s)Tracing stopped.*attach\s+{server.pid}\s+--inject.*SITE.* spin ")
    assert report("top.heap")["stop_reason"] == "overhead" and not takes_traps(server.pid)
    terminal.press("Enter")
    assert "--inject" in terminal.await_text(r"^  main ").string
    terminal.press("q")
    terminal.await_end()


def test_a_session(terminal, service):
    terminal.start(service, "-o top.heap")
    terminal.await_text(first_site("remember_forever"))
    screen = terminal.await_text(r"RSS +[\d.]+ MiB \|+ +heap: .* in use").string
    assert screen.startswith(f"\\x1b[2J\ufffd漢 (pid {service.pid})")
    assert re.search(r"Allocations +[1-9][\d,]*/s .*\nFrees .*\nLive heap +[\d.]+ .iB \|", screen)
    assert re.search(r"^<  64 B +[1-9][\d,]* \|+", screen, re.MULTILINE)

    terminal.press("Down", "Enter")
    terminal.await_text(r"^  refresh_cache .*\n  handle_request .*\n  main ")
    terminal.press("Enter", "Left")
    assert "*TEMPORARY" in terminal.await_text(first_site("use_scratch")).string

    terminal.press("p")
    frozen = terminal.await_text("PAUSED").string.splitlines()[:-1]
    terminal.press("s")
    snapshot = terminal.await_text(r"saved a snapshot as (\S+)")
    assert snapshot.string.splitlines()[:-1] == frozen
    terminal.press("p")
    wait_until(lambda: terminal.screen().splitlines()[1] != frozen[1])

    terminal.press("q")
    terminal.await_end()
    assert "remember_forever" in terminal.screen("-S", "-100")
    counts = [report(path)["processes"][0]["totals"]["allocations"]
              for path in (snapshot[1], "top.heap")]
    assert 0 < counts[0] <= counts[1]
    assert service.poll() is None


def test_the_verdict_is_shown_with_the_rate_of_its_site(terminal, service):
    terminal.start(service, "-o top.heap")
    terminal.await_text(r"(?s)^Growth +grows by (\S+ .iB/min).*"
                        r"SITE *\n[^\n]* GROWING \1 remember_forever")
    terminal.press("q")
    terminal.await_end()


def test_sampling_from_inside(terminal, service):
    terminal.start(service, "--inject -o top.heap")
    terminal.await_text("remember_forever")
    terminal.press("q")
    terminal.await_end()
    assert report("top.heap")["injected"]


def test_resizing_and_suspending(terminal, service):
    terminal.start(service)
    terminal.await_text(first_site("remember_forever"))
    for columns, rows in (2, 2), (20, 5), (300, 80), (60, 12):
        terminal.tmux("resize-window", "-x", columns, "-y", rows)
        terminal.await_text(rf"\A(.*\n){{{rows - 1}}}q")
    terminal.await_text(r"^ +\*LIVE  SITE")
    terminal.tmux("resize-window", "-x", "120", "-y", "30")

    terminal.press("C-z")
    terminal.await_text("Stopped")
    terminal.await_end(status=128 + signal.SIGTSTP)
    terminal.press("clear; fg; echo status=$?", "Enter")
    terminal.await_text(first_site("remember_forever"))
    terminal.press("q")
    terminal.await_end()


@pytest.mark.parametrize("ending", ["Ctrl-C", "SIGTERM", "target exits"])
def test_every_ending_restores_the_terminal(terminal, service, ending):
    terminal.start(service, "-o top.heap", before="NO_COLOR=1")
    screen = terminal.await_text("remember_forever", "-e").string
    assert not re.search(r"\x1b\[3[0-7]m", screen)
    if ending == "Ctrl-C":
        terminal.press("C-c")
    elif ending == "SIGTERM":
        os.kill(terminal.top_pid(), signal.SIGTERM)
    else:
        service.stdin.close()
    terminal.await_end()
    assert report("top.heap")["processes"][0]["totals"]["allocations"] > 0


def test_a_stopped_terminal_does_not_hold_up_the_trace(terminal, service):
    terminal.start(service, "-o top.heap --checkpoint 3s")
    terminal.await_text("remember_forever")
    terminal.press("C-s", "Down")
    pathlib.Path("top.heap").unlink(missing_ok=True)
    wait_until(lambda: os.path.exists("top.heap"))
    terminal.press("C-q", "q")
    terminal.await_end()


def test_a_closed_terminal_still_saves(terminal, service):
    terminal.start(service, "-o top.heap")
    terminal.await_text(r"\x1b\[36m", "-e")
    pid = terminal.top_pid()
    terminal.tmux("kill-server")
    wait_until(lambda: os.path.exists("top.heap") and not os.path.exists(f"/proc/{pid}/exe"))
    assert report("top.heap")["processes"][0]["pid"] == service.pid


def test_unfit_terminals_are_refused(terminal, service):
    assert "needs a terminal" in heaptap("top", service.pid, status=1).stderr
    for name in "dumb", "unheard-of":
        terminal.press("clear", "Enter")
        terminal.start(service, before=f"TERM={name}")
        terminal.await_text(rf"terminal of type '{name}'[\s\S]*status=1")
        terminal.await_end(status=1)
    assert not list(pathlib.Path().glob("*.heap"))

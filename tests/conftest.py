"""Fixtures that all tests share, and the closing count."""

import signal
import subprocess

import pytest

import harness
import heaps


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=harness.ENGINES)
def engine(request):
    """Runs a test once under each engine."""
    if request.param == "bpf" and not harness.IS_ROOT:
        pytest.skip("the BPF engine needs root")
    return request.param


@pytest.fixture(autouse=True)
def tolerate_a_future_glibc(request):
    """Tests on the newest glibc always run, but may fail once it is past what we support."""
    parameters = request.node.callspec.params if hasattr(request.node, "callspec") else {}
    if parameters.get("glibc") == "newest" and not heaps.is_supported("newest"):
        request.applymarker(pytest.mark.xfail(reason="this glibc is newer than heaptap supports"))


@pytest.fixture
def spawn():
    """Starts processes that are killed when the test ends. Their stdin and stdout are pipes."""
    started = []

    def start(*command, **options):
        options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, **options}
        started.append(subprocess.Popen([str(word) for word in command], **options))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()


def pytest_configure():
    """Under `&` or nohup these are ignored. An empty handler keeps targets from inheriting it."""
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


def pytest_unconfigure(config):
    stats = config.pluginmanager.get_plugin("terminalreporter").stats
    passed, failed, skipped = (
        sum(len(stats.get(outcome, [])) for outcome in outcomes)
        for outcomes in (("passed", "xpassed"), ("failed", "error"), ("skipped", "xfailed"))
    )
    count = f"{passed} passed, {failed} failed"
    print(f"{count}, {skipped} skipped" if skipped else count)

"""Fixtures that all tests share, and the closing count."""

import subprocess

import pytest

import harness


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=harness.ENGINES)
def engine(request):
    """Runs a test once under each engine."""
    if request.param == "bpf" and not harness.IS_ROOT:
        pytest.skip("the BPF engine needs root")
    return request.param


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


def pytest_unconfigure(config):
    stats = config.pluginmanager.get_plugin("terminalreporter").stats
    passed, failed, errors, skipped = (
        len(stats.get(outcome, [])) for outcome in ("passed", "failed", "error", "skipped")
    )
    count = f"{passed} passed, {failed + errors} failed"
    print(f"{count}, {skipped} skipped" if skipped else count)

"""Fixtures that all tests share, and the closing count."""

import contextlib
import fcntl
import os
import signal
import subprocess

import pytest

# Before their import, so that a failed assertion in one of these shows its values.
pytest.register_assert_rewrite("books", "root_places", "sites", "tracing")

import harness  # noqa: E402
import releases  # noqa: E402
from cgroups import memory_cgroup  # noqa: E402


def kernel_of(test):
    """The kernel of the VM that a test runs in, if any."""
    return test.callspec.params.get("guest") if hasattr(test, "callspec") else None


def runs_alone(test):
    return test.get_closest_marker("alone") is not None


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def share_the_machine(request):
    """A test marked `alone` waits for the others to end, and keeps new ones from starting."""
    mode = fcntl.LOCK_EX if runs_alone(request.node) else fcntl.LOCK_SH
    with contextlib.ExitStack() as locks:
        if not kernel_of(request.node):
            # Without the queue, shared locks would overtake an exclusive one for ever.
            with harness.locked(harness.BUILD / "queue.lock"):
                locks.enter_context(harness.locked(harness.BUILD / "machine.lock", mode))
        yield


@pytest.fixture(params=harness.ENGINES)
def engine(request):
    """Runs a test once under each engine."""
    if request.param == "bpf" and not harness.IS_ROOT:
        pytest.skip("the BPF engine needs root")
    return request.param


@pytest.fixture(autouse=True)
def name_the_running_test(request):
    releases.running_test = request.node


@pytest.fixture
def cgroup_of_200_mib():
    """Its cgroup.procs file."""
    with memory_cgroup(200 << 20) as group:
        yield group / "cgroup.procs"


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
    # No test may reach a server that the user's profile names: not heaptap, gdb or valgrind.
    for name in [name for name in os.environ if name.startswith("DEBUGINFOD_")]:
        del os.environ[name]
    # Under `&` or nohup these are ignored. An empty handler keeps targets from inheriting it.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


def pytest_itemcollected(item):
    """One worker runs all the tests of a VM, or of a file, since they share what they set up."""
    group = "alone" if runs_alone(item) else kernel_of(item) or item.path.stem
    item.add_marker(pytest.mark.xdist_group(group))


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """The VMs take longest, so they start first. What runs alone comes when little else is left."""
    items.sort(key=lambda item: (kernel_of(item) or "", not runs_alone(item)), reverse=True)


def pytest_unconfigure(config):
    stats = config.pluginmanager.get_plugin("terminalreporter").stats
    passed, failed, skipped = (
        sum(len(stats.get(outcome, [])) for outcome in outcomes)
        for outcomes in (("passed", "xpassed"), ("failed", "error"), ("skipped", "xfailed"))
    )
    count = f"{passed} passed, {failed} failed"
    print(f"{count}, {skipped} skipped" if skipped else count)

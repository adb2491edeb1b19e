"""heaptap as installed, with nothing of the checkout in reach."""

import os
import pathlib

import pytest

from harness import ROOT, execute, needs_root, report


def make(*arguments):
    execute("make", "-C", ROOT, *arguments, timeout=900, env={**os.environ, "MAKEFLAGS": ""})


def files_under(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def package():
    make("deb")
    return max((ROOT / "build").glob("heaptap_*.deb"), key=os.path.getmtime)


def test_install_keeps_to_its_folders_and_uninstall_undoes_it():
    stage = pathlib.Path("a stage").absolute()
    where = (f"DESTDIR={stage}", "PREFIX=/opt/tools")
    make("install", *where)
    prefix = stage / "opt/tools"
    assert files_under(prefix) >= {
        "bin/heaptap", "include/heaptap.h", "share/man/man1/heaptap.1",
        "share/bash-completion/completions/heaptap", "share/heaptap/heaptap.logtags"}
    assert len(files_under(stage)) == len(files_under(prefix))
    unit = prefix / "lib/systemd/system/heaptap-serve@.service"
    assert "ExecStart=/opt/tools/bin/heaptap " in unit.read_text()
    make("uninstall", *where)
    assert files_under(stage) == set()


def test_the_package_names_its_libraries(package):
    assert "libbpf1 (>=" in execute("dpkg-deb", "--field", package, "Depends").stdout


@needs_root
def test_the_packaged_heaptap_traces_without_the_checkout(package, engine):
    execute("dpkg-deb", "--extract", package, "root")
    execute("unshare", "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', ROOT,
            "root/usr/bin/heaptap", "run", "--engine", engine, "-o", "trace.heap", "--",
            "jq", "-n", "[range(1000) | tostring]")
    [process] = report("trace.heap")["processes"]
    assert any(frame["function"] == "jv_mem_alloc"
               for site in process["sites"] for frame in site["frames"])

"""The scripts in tools/, where what they download has gone."""

import os
import pathlib

import pytest

from harness import NOT_OFFERED, ROOT, execute, fetch


@pytest.fixture(autouse=True)
def empty_mirrors(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("DEBIAN_MIRRORS", f"file:{tmp_path}/first file:{tmp_path}/second")


def test_every_mirror_is_asked_for_a_retired_release():
    errors = execute(ROOT / "tools/fetch-debian", "bullseye", "amd64", "root", "libc6",
                     status=NOT_OFFERED).stderr
    assert "/first bullseye" in errors and "/second bullseye" in errors
    assert not pathlib.Path("root").exists()


def test_a_retired_kernel_skips_its_tests_and_fails_a_command():
    with pytest.raises(pytest.skip.Exception, match="bullseye; name one .* in DEBIAN_MIRRORS"):
        fetch("vm", "--fetch-only", "--kernel", "5.10-x86_64")
    execute(ROOT / "tools/vm", "--kernel", "5.10-x86_64", "true", status=125)


def test_a_broken_mirror_is_no_reason_to_skip():
    execute(ROOT / "tools/fetch-debian", "bullseye", "amd64", "root", "libc6", status=1,
            env={**os.environ, "DEBIAN_MIRRORS": "nonesuch:/mirror"})

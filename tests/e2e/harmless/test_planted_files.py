"""A target may be able to write to the folder that its profile goes to."""

import os
import pathlib

import pytest

from harness import heaptap, needs_root, report


@pytest.mark.parametrize("plant", ["ln -s precious", "mkfifo"])
def test_what_it_puts_at_the_profiles_name_is_replaced(plant):
    pathlib.Path("precious").write_text("untouched")
    heaptap("run", "--engine", "preload", "--", "sh", "-c", f"{plant} heaptap.sh.$$.heap")
    (profile,) = pathlib.Path().glob("heaptap.sh.*")
    assert pathlib.Path("precious").read_text() == "untouched"
    assert report(profile)["processes"]


def test_a_link_that_the_user_names_is_followed_as_it_was_at_the_start():
    pathlib.Path("precious").write_text("untouched")
    pathlib.Path("link").symlink_to("trace.heap")
    heaptap("run", "--engine", "preload", "-o", "link", "--", "ln", "-sfn", "precious", "link")
    assert pathlib.Path("precious").read_text() == "untouched"
    assert report("trace.heap")["processes"]


def test_a_folder_that_is_swapped_for_a_link_is_not_followed():
    pathlib.Path("out").mkdir()
    pathlib.Path("precious").mkdir()
    heaptap("run", "--engine", "preload", "-o", "out/trace.heap", "--",
            "sh", "-c", "mv out moved; ln -s precious out")
    assert os.listdir("precious") == []
    assert report("moved/trace.heap")["processes"]


@needs_root
@pytest.mark.parametrize("path, planted", [("link/trace.heap", "link"), ("link", "link"),
                                           ("fifo", "fifo")])
def test_root_does_not_write_through_what_another_user_has_made(path, planted):
    pathlib.Path("precious").mkdir()
    os.symlink("precious" if "/" in path else "precious/trace.heap", "link")
    os.mkfifo("fifo")
    os.lchown(planted, 12345, 12345)
    command = "run", "--engine", "preload", "-o", path, "--", "true"
    assert f"cannot write {path}" in heaptap(*command, status=125).stderr
    assert os.listdir("precious") == []
    if planted == "link":
        heaptap(*command, env={**os.environ, "SUDO_UID": "12345", "SUDO_GID": "12345"})
        assert os.listdir("precious") == ["trace.heap"]

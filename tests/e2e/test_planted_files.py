"""A target may be able to write to the folder that its profile goes to."""

import pathlib

import pytest

from harness import heaptap, report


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

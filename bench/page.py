"""Times how long the HTML report of a profile with many distinct stacks takes to open and use."""

import functools
import sys

import timing
from reports import STACKS, many_stacks, record
from timing import HEAPTAP, heading, output_of, scratch, show

sys.path.append(str(timing.ROOT / "tests"))
import browser  # noqa: E402


def key_seconds(driver, key):
    start = browser.await_drawing(driver)
    driver.find_element("tag name", "body").send_keys(key)
    return browser.await_drawing(driver) - start


def main():
    page = scratch() / "many.html"
    profile = record(many_stacks())
    output_of(HEAPTAP, "report", profile, "--format", "html", "-o", page)
    with browser.start() as driver:
        best = timing.best_in_turns({
            "opening": functools.partial(browser.load, driver, page),
            "switching the metric": functools.partial(key_seconds, driver, "m"),
            "inverting": functools.partial(key_seconds, driver, "i"),
        })
    heading(f"The page of {STACKS:,} distinct stacks, in headless Chromium")
    for name, seconds in best.items():
        show(name, seconds, "s", at_most=2 if name == "opening" else None)
    show("size", page.stat().st_size / 2**20, "MiB")


if __name__ == "__main__":
    main()

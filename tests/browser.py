"""Headless Chromium, for the HTML report."""

import pathlib
import shutil

from selenium import webdriver
from selenium.webdriver.chrome.service import Service

from harness import IS_ROOT

FLAGS = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync",
         "--disable-background-networking", "--disable-component-update", "--window-size=1300,900"]


def start():
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for flag in FLAGS + ["--no-sandbox"] * IS_ROOT:
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    return webdriver.Chrome(service=Service(shutil.which("chromedriver")), options=options)


def await_drawing(driver):
    """Returns the seconds since the page began to load."""
    return driver.execute_async_script(
        "requestAnimationFrame(() => requestAnimationFrame(() => arguments[0](performance.now())))"
    ) / 1000


def load(driver, path):
    """Returns the seconds until the page has been drawn."""
    driver.get(pathlib.Path(path).resolve().as_uri())
    return await_drawing(driver)

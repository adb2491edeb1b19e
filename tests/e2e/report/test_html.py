"""The HTML report and the differential flame graph, used in a real browser."""

import pathlib
import re

import pytest
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By
from selenium.webdriver.support.select import Select

import browser
from harness import heaptap, needs_root, trace, wait_until
from profiles import GROWING, KILLED, SECOND, UNMEASURED, Frame, Sizes, process, save, site

ROW_HEIGHT = 19
KIB = 1024


class Page:
    """What a user can see and do."""

    def __init__(self, driver):
        self.driver = driver

    def open(self, *arguments):
        heaptap(*arguments, "--format", "html", "-o", "page.html")
        browser.load(self.driver, "page.html")

    def all(self, selector):
        return self.driver.find_elements(By.CSS_SELECTOR, selector)

    def one(self, selector):
        return self.driver.find_element(By.CSS_SELECTOR, selector)

    def text(self, selector):
        return self.one(selector).text

    def click(self, section, label):
        [button] = [each for each in self.all(f"{section} button") if each.text == label]
        self.driver.execute_script("arguments[0].scrollIntoView({block: 'center'})", button)
        button.click()

    def press(self, *keys):
        ActionChains(self.driver).send_keys(*keys).perform()

    def sites(self):
        return [each.text for each in self.all("#sites tr.opens b")]

    def point(self, share, row):
        """Moves the pointer into the flame graph; returns the name and the amount that it tells."""
        left, top, width = self.driver.execute_script("""
            const canvas = document.querySelector('canvas');
            canvas.scrollIntoView({block: 'center'});
            const {left, top, width} = canvas.getBoundingClientRect();
            return [left, top, width];""")
        actions = ActionChains(self.driver, duration=0)
        actions.w3c_actions.pointer_action.move_to_location(
            int(left + share * width), int(top + (row + 0.5) * ROW_HEIGHT))
        actions.perform()
        return self.status()

    def status(self):
        return self.text(".status b"), self.text(".status div:last-child")

    def colour(self, share, row):
        return self.driver.execute_script("""
            const canvas = document.querySelector('canvas');
            const pixel = new OffscreenCanvas(1, 1).getContext('2d');
            pixel.drawImage(canvas, -Math.round(canvas.width * arguments[0]), -arguments[1]);
            return [...pixel.getImageData(0, 0, 1, 1).data];
            """, share, row * ROW_HEIGHT + 2)


@pytest.fixture(scope="module")
def driver():
    with browser.start() as started:
        yield started


@pytest.fixture
def page(driver):
    yield Page(driver)
    assert driver.get_log("browser") == []


def sample(seconds, live_bytes):
    return {"seconds": seconds * SECOND, "live_bytes": live_bytes, "rss_bytes": 2 * live_bytes,
            "allocations": 10, "frees": 5,
            "mallinfo": {"arena": 3 * KIB, "uordblks": KIB, "fordblks": 2 * KIB, "hblkhd": KIB}}


def server_profile():
    """Of 100 KiB allocated, 60 are by remember, 30 by copy under two callers, and 10 by load."""
    ledger = {"heap_in_use": 70 * KIB, "heap_free": 30 * KIB, "anonymous": 0, "stacks": 8 * KIB,
              "files": 92 * KIB, "shared": 0}
    server = process(
        site([Frame("remember", "/src/history.c", 88), "handle", "main"], KIB, 60, trend=GROWING,
             growth_bytes_per_minute=60 * KIB),
        site("copy handle main", 16, 1280, live=0),
        site("copy load main", 16, 640, live=0),
        site("load main", 10 * KIB),
        name="server", timeline=[sample(1, KIB), sample(2, 5 * KIB), sample(3, 70 * KIB)],
        memory={"rss_bytes": 200 * KIB, "peak_rss_bytes": 200 * KIB, "ledger": ledger})
    for each in server["sites"]:
        each["lifetimes_ns"] = Sizes(+Sizes({2**20: each["temporary"]}))
    return save("app.heap", process(site("tidy main", 8), name="helper", pid=7), server)


def test_findings_come_first_and_lead_to_their_site(page):
    page.open("report", server_profile())
    assert "server (pid 100" in page.text("main > :first-child h1")
    assert "remember (#1)" in page.text(".findings .warning")
    assert re.search(r"Allocated\s+100 KiB\s+Allocations\s+1,981", page.text(".tiles"))
    assert page.text("#flame-graph [aria-pressed=true]") == "Live at end"
    page.click("#findings", "Show #1")
    assert page.text(".detail ol").split("\n")[0] == "remember history.c:88"


def test_charts_and_histograms(page):
    page.open("report", server_profile())
    page.one(".chart").send_keys(Keys.LEFT)
    assert page.text(".legend").split("\n") == [
        "Live heap 5 KiB", "mallinfo in use 2 KiB", "mallinfo held 4 KiB", "RSS 10 KiB", "at 2 s"]
    lines = len(page.all(".chart .line"))
    page.click(".legend", "RSS 10 KiB")
    assert len(page.all(".chart .line")) == lines - 1
    assert page.text("#sizes table").split("\n")[1:] == [
        "from 16 B 1,920", "1,920", "from 1 KiB 60", "0", "from 10 KiB 1", "0"]


def test_the_rss_section_explains_itself(page):
    ledger = {"heap_in_use": 50 * KIB, "heap_free": 30 * KIB, "anonymous": 0, "stacks": 8 * KIB,
              "files": 92 * KIB, "shared": 20 * KIB}
    memory = {"rss_bytes": 200 * KIB, "seconds": 45 * SECOND, "ledger": ledger,
              "tracer_bytes": 16 * KIB, "mallinfo": {"arena": 100 * KIB, "uordblks": 50 * KIB}}
    page.open("report", save("app.heap", process(site("main"), memory=memory)))
    text = page.text("#rss")
    assert "Read 45 s in, 15 s before the end." in text and "unknown" not in text
    assert "Heap free\nFreed by the program, but kept by the allocator\n30 KiB 15.0%" in text
    assert re.search(r"Shared memory\n.*\n4 KiB 2.0%\nheaptap's own buffers\n.*\n16 KiB 8.0%", text)
    assert "In use\nHanded out to the program (uordblks)\n50 KiB" in text
    heap_in_use, *_, arena, uordblks = (bar.rect["width"] for bar in page.all("#rss .bar"))
    assert heap_in_use == uordblks == pytest.approx(arena / 2, abs=1)


def test_processes_stand_side_by_side(page):
    compiler = process(site("parse main", KIB), name="cc1", pid=2, ending=KILLED, end_code=11,
                       memory={"peak_rss_bytes": 266 * KIB * KIB})
    linker = process(site("link main", 900 * KIB), name="ld", pid=3,
                     memory={"peak_rss_bytes": 2 * KIB * KIB})
    page.open("report", save("app.heap", linker, compiler))
    assert [" ".join(row.text.split()) for row in page.all("#processes tr")] == [
        "Process RSS at peak Heap at peak Live at end Allocations",
        "cc1 (2) was killed by SIGSEGVcc1 266 MiB 1 KiB 1 KiB 1", "ld (3) ld 2 MiB 900 KiB 900 KiB 1"]
    page.click("#processes", "ld (3)")
    assert page.sites() == ["link"] and page.text("#processes [aria-current=true]") == "ld (3)"
    assert page.text("#process :checked") == "ld (3): peak RSS 2 MiB, heap 900 KiB"


def test_a_last_moment_makes_no_spike_in_the_rates(page):
    timeline = [sample(1, KIB), sample(2, KIB), {**sample(2, KIB), "seconds": 2 * SECOND + 1000}]
    page.open("report", save("app.heap", process(site("main"), timeline=timeline)))
    assert page.all(".legend")[1].text.split("\n")[:2] == ["Allocations/s 20", "Frees/s 10"]


def test_flame_graph_by_pointer(page):
    page.open("report", server_profile(), "--metric", "allocated_bytes")
    assert page.point(0.5, 2) == ("handle", "80 KiB, 80.0% of the bytes allocated")
    assert page.point(0.7, 3) == ("copy", "20 KiB, 20.0% of the bytes allocated")
    assert page.point(0.9, 2)[0] == "load"
    ActionChains(page.driver).click().perform()
    assert page.point(0.25, 3) == ("copy", "10 KiB, 10.0% of the bytes allocated")
    assert sorted(page.sites()) == ["copy", "load"]

    page.click("#flame-graph", "Allocations")
    assert page.point(0.9, 3) == ("copy", "640, 32.3% of the allocations")
    page.click("#flame-graph", "Reset zoom")
    page.click("#flame-graph", "Invert")
    assert page.point(0.5, 1) == ("copy", "1,920, 96.9% of the allocations")
    assert page.point(0.8, 2) == ("load", "640, 32.3% of the allocations")


def test_everything_by_keyboard(page):
    page.open("report", server_profile(), "--metric", "allocations")
    page.press("m")
    page.one(".flame").send_keys(Keys.DOWN, Keys.DOWN, Keys.RIGHT)
    assert page.status() == ("load", "20 KiB, 20.0% of the bytes allocated")
    page.press(Keys.ENTER)
    assert page.text("#sites p") == "2 sites through load, 20.0% of the graph"
    page.press(Keys.ESCAPE, "i", Keys.DOWN)
    assert page.status()[0] == "remember"

    page.press("/", "HISTORY")
    assert page.sites() == ["remember"]
    red, green, blue, _ = page.colour(0.3, 1)
    assert min(red, blue) > green + 50
    page.one("#sites tr.opens").send_keys(Keys.ENTER)
    assert "from 1 KiB 60" in page.text(".detail")


def test_light_and_dark(page):
    def brightness():
        background = page.one("body").value_of_css_property("background-color")
        return int(re.search(r"\d+", background)[0]), sum(page.colour(0.5, 1)[:3])

    page.open("report", server_profile())
    light = brightness()
    page.press("t")
    assert all(dark < bright * 0.6 for dark, bright in zip(brightness(), light))


def test_sites_sort_open_and_follow_the_process(page):
    page.open("report", server_profile())
    page.click("#sites", "Allocations")
    assert page.sites() == ["copy", "copy", "remember", "load"]
    page.click("#sites", "Allocations")
    assert page.sites() == ["load", "remember", "copy", "copy"]
    page.all("#sites tr.opens")[3].click()
    assert "Lifetimes of freed blocks\nfrom 1.0 ms 1,280" in page.text(".detail")
    Select(page.one("#process")).select_by_visible_text("helper (7): peak RSS unknown, heap 8 B")
    assert page.sites() == ["tidy"] and "helper" in page.text("h1")


def test_what_filters_hide_is_not_in_the_file(page):
    page.open("report", server_profile(), "--process", "server", "--focus", "load")
    assert sorted(page.sites()) == ["copy", "load"]
    assert not re.search("history|tidy", pathlib.Path("page.html").read_text())


def test_long_lists_and_deep_stacks(page):
    deep = site([f"level{i}" for i in range(5000)], 10**6)
    page.open("report", save("app.heap", process(deep, *(site(f"f{i} main") for i in range(99)))))
    assert len(page.sites()) == 25
    page.click("#sites", "Show more")
    assert len(page.sites()) == 75
    page.driver.execute_script("document.querySelector('.flame').scrollTop = 4000 * 19")
    browser.await_drawing(page.driver)
    assert page.point(0.5, 0)[0] == "level1000"


def test_later_processes_are_packed_and_lose_nothing(page):
    def compiler(pid):
        sites = (site(f"f{i} main", 8, 1000 * pid + i, oldest_live_seconds=1_234_567_891)
                 for i in range(3))
        return process(*sites, name=f"cc{pid}", pid=pid)

    page.open("report", save("app.heap", *map(compiler, range(1, 601))))
    assert re.findall(r"cc(?:600|3) \(pid", pathlib.Path("page.html").read_text()) == ["cc600 (pid"]
    assert page.text("#sites tr.opens").startswith("1 f2")
    Select(page.one("#process")).select_by_visible_text("cc3 (3): peak RSS unknown, heap 70 KiB")
    wait_until(lambda: page.driver.title == "cc3 - heaptap")
    assert page.text("#sites p").startswith("3 sites")
    assert re.match(r"1792\s+f2 < main\s+3,002\s", page.text("#sites tr.opens"))
    page.one("#sites tr.opens").click()
    assert "The oldest has lived 1.2 s" in page.text(".detail")

    page.driver.execute_script("delete window.DecompressionStream")
    Select(page.one("#process")).select_by_visible_text("cc1 (1): peak RSS unknown, heap 23 KiB")
    wait_until(lambda: "cannot be unpacked" in page.text("main"))


def test_long_names_lose_their_outer_scopes_first(page):
    stack = "get v8::internal::compiler::PipelineImpl::Run"
    page.open("report", save("a.heap", process(site(stack))))
    assert page.text("#sites .code") == "get < compiler::PipelineImpl::Run"


def test_profiles_with_little_in_them(page):
    page.open("report", save("app.heap"))
    assert "no process" in page.text("main")
    page.open("report", save("app.heap", process(untraced_reason="it is 32-bit")))
    assert "it is 32-bit" in page.text("main")
    unknown_peak = {**site(""), "bytes_at_peak": UNMEASURED}
    page.open("report", save("app.heap", process(unknown_peak, totals={"peak_bytes": 1})))
    assert "no stack" in page.text("#sites") and "At peak" not in page.text("#flame-graph")


def test_the_page_says_how_the_trace_was_taken(page):
    sampled = process(site("fill main", 100, 10_000, samples=100), site("", 100, 10_000),
                      timeline=[sample(1, KIB), sample(2, KIB)])
    page.open("report", save("app.heap", sampled, sample_bytes=10_000, attached=True))
    assert "estimates" in page.text(".findings li") and "New blocks" in page.text(".legend")
    assert {page.point(share, 1) for share in (0.25, 0.75)} == \
        {(name, "~977 KiB, 50.0% of the bytes allocated") for name in ("main", "(no stack)")}
    page.all("#sites tr.opens")[page.sites().index("fill")].click()
    assert "~10,000 ±20% allocations" in page.text(".detail")

    page.open("report", save("app.heap", process(site("")), has_stacks=False))
    assert page.all("#flame-graph, #sites") == [] and page.all("#sizes")


def test_hostile_names_stay_text(page):
    name = b'<!--<script></script><img src=x onerror=alert(1)>"\'&amp;@DATA@\x1b[2J\xff'
    threads = [{"tid": tid, "name": b"<img src=x>\x1b"} for tid in (1, 2)]
    hostile = process(site([Frame(name, name, 1, name)]), name=name, threads=threads,
                      regions=[{"name": name, "passes": 1}])
    path = save("app.heap", hostile, process(name=name, pid=2), notices=[name])
    for command in ("report", path), ("diff", save("<img src=x>", process()), path):
        page.open(*command)
        page.one("#sites tr.opens").click()
        assert '</script><img src=x onerror=alert(1)>"\'&amp;@DATA@\\x1b[2J\ufffd' in \
            page.text(".detail")
        assert page.all("img") == [] and len(page.all("script")) == 2


def test_differential_flame_graph(page):
    def saved(path, **sizes):
        return save(path, process(*(site([Frame(name, module=None), Frame("main", module=None)],
                                         size * KIB) for name, size in sizes.items())))

    page.open("diff", saved("old.heap", same=100, grew=10, went=10),
              saved("new.heap", same=100, grew=40))
    assert page.point(0.4, 2) == ("grew", "+30 KiB bytes allocated")
    assert page.point(0.9, 2) == ("went", "-10 KiB bytes allocated")
    grown, gone = page.colour(0.6, 2), page.colour(0.95, 2)
    assert grown[0] > grown[2] + 50 and gone[2] > gone[0] + 50
    assert page.sites() == ["grew", "went"] and page.text(".badge") == "gone"
    page.click("#flame-graph", "Only changes")
    assert page.sites() == ["grew", "went", "same"]
    assert page.point(0.3, 2) == ("same", "0 bytes allocated, from 100 KiB to 100 KiB")
    assert "+20 KiB" in page.text("#totals")


@needs_root
def test_a_real_program_agrees_with_json(page):
    document, _ = trace("/usr/bin/python3", "-c", "import json")
    [shown] = document["processes"]
    page.open("report", "trace.heap", "--metric", "allocations")
    assert page.status() == \
        ("all", f"{shown['totals']['allocations']:,}, 100.0% of the allocations")
    assert page.text("#sites p").startswith(f"{len(shown['sites']):,} sites")
    assert re.search(r"Heap in use\n.*\n[\d.]+ [KM]iB", page.text("#rss"))
    assert page.driver.execute_script("return performance.getEntriesByType('resource')") == []

"""The HTML report and the differential flame graph, used in a real browser."""

import pathlib
import re

import pytest
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By
from selenium.webdriver.support.select import Select

import browser
from harness import heaptap, needs_root, trace, wait_until
from profiles import EXEC, GROWING, KILLED, SECOND, UNMEASURED, Frame, Sizes, process, save, site

ROW_HEIGHT = 19
KIB = 1024


class Page:
    """What a user can see and do."""

    def __init__(self, driver):
        self.driver = driver

    def open(self, *arguments):
        heaptap(*arguments, "--format", "html", "-o", "page.html")
        browser.load(self.driver, "page.html")

    def follow(self, link):
        """Opens a link as someone does who has not seen the page."""
        self.driver.get("about:blank")
        self.driver.get(link)
        browser.await_drawing(self.driver)

    def view(self):
        """What the controls say, and what the page shows."""
        return self.driver.execute_script("""
            const texts = selector =>
                [...document.querySelectorAll(selector)].map(e => e.textContent);
            return {picked: texts('#process :checked').join().split(' ')[0],
                    shown: document.title.split(' ')[0],
                    pressed: texts('.toolbar [aria-pressed=true]'),
                    search: document.querySelector('input').value,
                    scope: texts('#sites p')[0], open: texts('#sites tr.open b')};""")

    def is_in_sight(self, selector):
        return self.driver.execute_script("""
            const {top} = arguments[0].getBoundingClientRect();
            return top >= 0 && top < innerHeight;""", self.one(selector))

    def zoom(self, *moves):
        self.one(".flame").send_keys(*moves, Keys.ENTER)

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
            canvas.closest('.flame').scrollIntoView({block: 'center'});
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
        "Live heap 5 KiB", "Allocator: in use 2 KiB", "Allocator: used and free 4 KiB",
        "RSS 10 KiB", "at 2 s"]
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


def test_the_footprint_and_the_limit_have_their_sections(page):
    memory = {"rss_bytes": 200 * KIB, "pss_bytes": 150 * KIB, "private_bytes": 100 * KIB,
              "descriptor_bytes": 64 * KIB,
              "cgroup": {"path": "/shop", "limit_bytes": 800 * KIB, "used_bytes": 600 * KIB},
              "mappings": [{"name": "<img>", "kind": 3, "count": 7, "rss_bytes": 90 * KIB,
                            "added_rss_bytes": 30 * KIB}]}
    page.open("report", save("app.heap", process(site("main"), memory=memory)))
    assert re.search(r"PSS\n.*\n150 KiB 75.0%.*Held by descriptors\n.*\n64 KiB",
                     page.text("#footprint"), re.DOTALL)
    assert re.search(r"limit of 800 KiB\n75.0% of it is used.*/shop", page.text("#limit"),
                     re.DOTALL)
    assert "<img> 90 KiB +30 KiB 7 memfd" in " ".join(page.text("#large-mappings").split())


def test_processes_stand_side_by_side(page):
    compiler = process(site("parse main", KIB), name="cc1", pid=2, ending=KILLED, end_code=11,
                       memory={"peak_rss_bytes": 266 * KIB * KIB})
    linker = process(site("link main", 900 * KIB), name="ld", pid=3,
                     memory={"peak_rss_bytes": 2 * KIB * KIB})
    page.open("report", save("app.heap", linker, compiler))
    assert [" ".join(row.text.split()) for row in page.all("#processes tr")] == [
        "Process RSS at peak Heap at peak Live at end Allocations",
        "cc1 (2) was killed by SIGSEGVcc1 266 MiB 1 KiB 1 KiB 1",
        "ld (3) ld 2 MiB 900 KiB 900 KiB 1"]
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


def test_a_link_a_reload_and_the_history_restore_the_view(page):
    page.open("report", server_profile())
    steps = [lambda: Select(page.one("#process")).select_by_value("7"),
             lambda: Select(page.one("#process")).select_by_value("100"),
             lambda: page.click("#flame-graph", "Allocations"),
             lambda: page.zoom(Keys.DOWN, Keys.DOWN),
             lambda: page.one("input").send_keys("cop"),
             lambda: page.click("#flame-graph", "Invert"),
             lambda: page.one("#sites tr.opens").click()]
    views = [page.view()]
    for step in steps:
        step()
        views.append(page.view())
    assert views[1]["picked"] == views[1]["shown"] == "helper"
    assert views[-1] == {
        "picked": "server", "shown": "server", "pressed": ["Allocations", "Invert"],
        "search": "cop",
        "scope": '1 site through handle matching "cop", 64.6% of the graph', "open": ["copy"]}
    link = page.driver.current_url

    for move, order in (page.driver.back, views[-2::-1]), (page.driver.forward, views[1:]):
        for expected in order:
            move()
            wait_until(lambda: page.view() == expected)
    page.driver.execute_script("scrollTo(0, 500)")
    page.driver.refresh()
    assert page.view() == views[-1]
    wait_until(lambda: page.driver.execute_script("return scrollY") == 500)
    page.follow(link)
    assert page.view() == views[-1] and page.is_in_sight(".detail")

    page.driver.get("about:blank")
    page.driver.back()
    assert page.view() == views[-1]


def test_one_control_keeps_the_others(page):
    page.open("report", server_profile(), "--metric", "allocations")
    page.zoom(Keys.DOWN, Keys.DOWN, Keys.RIGHT)
    page.one("input").send_keys("main")
    page.click("#flame-graph", "Invert")
    assert page.point(0.5, 1) == ("copy", "640, 32.3% of the allocations")
    page.click("#flame-graph", "Temporary")
    before = page.view()
    assert before["scope"] == '2 sites through load matching "main", 33.3% of the graph'

    page.click("#processes", "helper (7)")
    assert page.sites() == ["tidy"] and "The zoom on load has no" in page.text(".outcome")
    page.click("#processes", "server (100)")
    [link] = [each for each in page.all("nav a") if each.text == "RSS"]
    address = link.get_attribute("href")
    link.click()
    assert page.view() == before and page.is_in_sight("#rss") and page.driver.current_url == address
    page.follow(address)
    assert page.view() == before and page.is_in_sight("#rss")


def test_a_link_that_fits_no_more_opens_the_page(page):
    page.open("report", server_profile())
    opening = page.view()
    page.follow(page.driver.current_url + "#%&process=9&metric=x&zoom=<img>&site=99&site=y&%zz=1")
    assert page.view() == opening and page.all("img") == []


def test_each_program_of_one_pid_has_its_own_link(page):
    shell = process(site("parse main"), name="sh", ending=EXEC)
    page.open("report", save("app.heap", shell, process(site("work main", KIB), name="job")))
    page.click("#processes", "sh (100)")
    page.follow(page.driver.current_url)
    assert page.sites() == ["parse"]


def test_a_trace_shows_what_is_lost_and_what_holds_the_rest(page):
    def searched(stack, lost, **fields):
        return site(stack, KIB, 10, lost_blocks=lost, lost_bytes=lost * KIB, **fields)

    totals = {"lost_blocks": 10, "lost_bytes": 10 * KIB}
    growth = {"trend": GROWING, "growth_bytes_per_minute": KIB}
    page.open("report", save("app.heap", process(
        searched("audit main", 10, **growth), searched("place main", 0, holder="<i>", **growth),
        totals=totals)))
    roles = [each.get_attribute("data-role") for each in page.all(".findings li")]
    assert list(dict.fromkeys(roles)) == ["verdict", "next", "trust"]
    assert re.search(r"Lost\s+10 KiB", page.text(".tiles"))
    assert "Next: Add the missing free for what audit allocates." in page.text("#findings")
    assert [each.text for each in page.all(".badge")] == [
        "grows 1 KiB/min, lost", "grows 1 KiB/min, held by <i>"]

    page.open("report", save("app.heap", process(searched("audit main", 10), totals=totals)))
    assert page.view()["pressed"] == ["Lost"]


def test_show_picks_the_metric_and_clears_only_what_hides_the_site(page):
    page.open("report", save("app.heap", process(
        site("scratch handle main", 16, 20_000, live=0), site("load main", 10 * KIB))))
    [churn] = [each for each in page.all(".findings li") if each.text.startswith("Churn")]
    for search, moves, scope in ("load", [], "2 sites, "), \
            ("main", [Keys.DOWN, Keys.DOWN], '2 sites matching "main", '):
        page.click("#flame-graph", "Live at end")
        page.zoom(*moves)
        page.one("input").send_keys(search)
        before = page.view()
        page.click("#findings", churn.find_element(By.TAG_NAME, "button").text)
        after = page.view()
        assert after["pressed"] == ["Temporary"] and after["open"] == ["scratch"]
        assert after["scope"].startswith(scope) and page.is_in_sight(".detail")
    page.driver.back()
    wait_until(lambda: page.view() == before)


def test_lost_bytes_are_a_metric_of_a_trace(page):
    leak = site("forget main", KIB, 5, lost_blocks=3, lost_bytes=3 * KIB)
    page.open("report", save("app.heap", process(leak, site("keep main", 90 * KIB))))
    page.click("#flame-graph", "Lost")
    assert page.point(0.9, 2) == ("forget", "3 KiB, 100.0% of the bytes lost")
    page.one("#sites tr.opens").click()
    assert "No pointer leads to 3 of them." in page.text(".detail")


def test_a_search_shows_its_results_and_covers_mappings(page):
    mappings = [{"stack": [Frame(name), Frame("main")], "calls": 1, "mapped_bytes": KIB,
                 "live_bytes": KIB} for name in ("grow_pool", "load_file")]
    page.open("report", save("app.heap", process(
        site("pool_header main", 24), site("other main"), map_sites=mappings)))
    page.press("/", "pool")
    assert page.text(".outcome").split("\n") == [
        '1 site matching "pool", 19.4% of the graph.', "1 in Sites", "24 B pool_header < main",
        "1 in Direct mappings", "1 KiB grow_pool < main"]
    assert "load_file" not in page.text("#direct-mappings")
    page.click(".outcome", "1 KiB grow_pool < main")
    assert page.is_in_sight("#direct-mappings .detail")


def test_a_stack_is_copied(page):
    page.open("report", server_profile())
    page.click("#findings", "Show #1")
    page.click(".detail", "Copy")
    assert page.text(".detail button") == "Copied"
    page.driver.execute_script("document.body.append(document.createElement('textarea'))")
    page.one("textarea").send_keys(Keys.CONTROL, "v")
    assert page.one("textarea").get_attribute("value").strip().split("\n") == [
        "remember history.c:88", "handle app", "main app"]


def test_esc_and_the_shortcuts_work_wherever_the_focus_is(page):
    page.open("report", server_profile(), "--metric", "allocations")
    opening = page.view()
    for focused in "#process", "#theme", "#sites tr.opens", ".chart":
        page.zoom(Keys.DOWN)
        page.one(focused).send_keys(Keys.ESCAPE)
        assert page.view() == opening
    page.one("#process").send_keys("i", "m")
    assert page.view()["pressed"] == ["Allocated", "Invert"]
    page.press("/", "mit", Keys.ESCAPE, "i")
    assert page.view() == {**opening, "pressed": ["Allocated"]}


def test_the_chart_starts_at_zero_and_marks_a_peak_between_samples(page):
    timeline = [sample(2, 19 * KIB), sample(4, 10 * KIB)]
    page.open("report", save("app.heap", process(
        site("main", 22 * KIB), timeline=timeline, peak_seconds=3 * SECOND,
        memory={"peak_rss_bytes": 44 * KIB})))
    assert [mark.text for mark in page.all(".peak")] == ["Live heap peak 22 KiB", "RSS peak 44 KiB"]
    axis, top, dot = (page.one(each).rect
                      for each in (".chart .grid", ".peak line", ".peak circle"))
    assert dot["x"] + dot["width"] / 2 == pytest.approx(axis["x"] + axis["width"] * 3 / 4, abs=2)
    assert dot["y"] + dot["height"] / 2 == pytest.approx((axis["y"] + top["y"]) / 2, abs=2)
    page.one(".chart").send_keys(Keys.HOME)
    assert re.fullmatch(r"Live heap 0 B\n.*\nat 0", page.text(".legend"), re.DOTALL)


CUT_OFF = """
    const isCut = each => each.getBoundingClientRect().right > 360 ||
        (each.clientWidth && each.scrollWidth > each.clientWidth + 1);
    return [...document.querySelectorAll('main *:not(svg *), nav')].filter(isCut)
        .map(e => e.outerHTML);"""
MISLABELLED = """
    return [...document.querySelectorAll('.rows > tbody > tr > td:not(.wide, .detail)')]
        .filter(cell =>
        getComputedStyle(cell, '::before').content !==
        `"${cell.closest('table').rows[0].cells[cell.cellIndex].textContent}"`).length;"""


def test_nothing_is_cut_off_on_a_phone(page):
    name = "an_unbroken_name_" * 8
    big = process(site([name, "main"], 40, 123_456_789_012, live=7, lost_bytes=80), name=name,
                  timeline=[sample(1, KIB), sample(2, KIB)],
                  memory={"rss_bytes": KIB, "tracer_bytes": 1, "ledger": {"shared": KIB},
                          "cgroup": {"path": name, "limit_bytes": KIB, "used_bytes": KIB}})
    path = save("big.heap", big, process(site("main"), pid=2))
    page.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", {
        "width": 360, "height": 740, "deviceScaleFactor": 1, "mobile": True})
    try:
        for command in ("report", path), ("diff", server_profile(), path):
            page.open(*command)
            page.press("/", "unbroken")
            page.one("#sites tr.opens").send_keys(Keys.ENTER)
            page.one(".flame").send_keys(Keys.DOWN, Keys.DOWN)
            assert page.driver.execute_script(CUT_OFF) == []
            assert page.driver.execute_script(MISLABELLED) == 0
    finally:
        page.driver.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})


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
    assert not re.search(r"history\.c|tidy", pathlib.Path("page.html").read_text())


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
    page.driver.refresh()
    wait_until(lambda: page.all(".detail") and page.is_in_sight(".detail"))
    assert page.view()["picked"] == page.view()["shown"] == "cc3"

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
    assert "sites estimated" in page.text("[data-role=trust]") and "95%" in page.text("#notes")
    assert "New blocks" in page.text(".legend")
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


def saved(path, **sizes):
    return save(path, process(*(site([Frame(name, module=None), Frame("main", module=None)],
                                     size * KIB)
                                for name, size in sizes.items())))


def test_differential_flame_graph(page):
    page.open("diff", saved("old.heap", same=100, grew=10, went=10),
              saved("new.heap", same=100, grew=40))
    assert page.text(".legend").startswith("Grew\nShrank")
    assert page.point(0.5, 1) == (
        "main", "+20 KiB (+16.7%) bytes allocated, from 120 KiB to 140 KiB")
    assert page.point(0.4, 2) == ("grew", "+30 KiB (+300%) bytes allocated, from 10 KiB to 40 KiB")
    assert page.point(0.9, 2) == ("went", "-10 KiB (-100%) bytes allocated, from 10 KiB to 0 B")
    grown, gone = page.colour(0.6, 2), page.colour(0.95, 2)
    assert grown[0] > grown[2] + 50 and gone[2] > gone[0] + 50
    assert page.sites() == ["grew", "went"] and page.text(".badge") == "gone"
    page.click("#flame-graph", "Only changes")
    assert page.sites() == ["grew", "same", "went"]
    assert page.point(0.3, 2) == ("same", "0 bytes allocated, from 100 KiB to 100 KiB")
    assert "120 KiB 140 KiB +20 KiB (+16.7%)" in page.text("#totals")


def test_a_diff_leads_with_the_largest_regressions(page):
    def version(path, parse, log, cache, kept):
        return save(path, process(site("parse main", KIB, parse, live=0),
                                  site("log main", KIB, log, live=0),
                                  site("cache main", KIB, cache, live=0),
                                  site("session main", KIB, 50, live=kept)))

    page.open("diff", version("old.heap", 100, 10, 900, 0), version("new.heap", 150, 15, 1, 40))
    assert [each.text for each in page.all("main > :first-child .regressions li")] == [
        "+50 KiB (+50.0%) bytes allocated: parse < main Show",
        "+5 KiB (+50.0%) bytes allocated: log < main Show",
        "+40 KiB (from 0) bytes live at the end: session < main Show"]
    assert page.sites() == ["parse", "log", "cache"]
    page.click(".regressions li:last-child", "Show")
    page.follow(page.driver.current_url)
    assert page.view()["open"] == ["session"]
    assert page.view()["pressed"] == ["Live at end", "Only changes"]


def test_a_diff_says_when_nothing_changed(page):
    page.open("diff", saved("old.heap", same=100), saved("new.heap", same=100))
    assert page.text("#findings h2") == "Nothing changed."
    assert page.text(".outcome") == "No site changed in bytes allocated."
    page.open("diff", "old.heap", saved("new.heap", same=90))
    assert page.text("#findings h2") == "No site grew."
    page.open("diff", "old.heap", saved("new.heap", renamed=100))
    assert page.text("#findings h2") == "Largest regressions"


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

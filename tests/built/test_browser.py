"""Open every page in Chromium, from the disk, offline and at the width of a phone."""

import os
import shutil
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import unquote, urlsplit
from urllib.request import url2pathname

import pytest
from playwright.sync_api import expect, sync_playwright

INSPECT = (Path(__file__).parent / "inspect.js").read_text("utf-8")
LAYOUT = (Path(__file__).parent / "layout.js").read_text("utf-8")
PHONE = {"width": 390, "height": 844}
PAPER = {"width": 680, "height": 970}  # A4, within margins of 15 mm
PROGRAMS = ["chromium", "chromium-browser", "google-chrome", "google-chrome-stable", "chrome"]


def find_chromium():
    if named := os.environ.get("CHROMIUM"):
        return shutil.which(named) or pytest.fail(f"CHROMIUM={named} is not a program.")
    if found := next(filter(None, map(shutil.which, PROGRAMS)), None):
        return found
    cure = "Install Chromium or Chrome, or name its program: make test CHROMIUM=/path/to/chrome"
    if os.environ.get("CI") == "true":
        pytest.fail(f"CI must run the browser check, and there is no browser on PATH. {cure}")
    return pytest.skip(f"The browser check was skipped: there is no browser on PATH. {cure}")


@pytest.fixture(scope="module")
def chromium():
    return find_chromium()


@contextmanager
def open_tab(program):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=["--disable-gpu"])
        yield browser.new_page(offline=True, viewport=PHONE)
        browser.close()


def visit(tab, path):
    """Load a page, and return what inspect.js finds together with what went wrong in loading."""
    faults = []

    def requested(request):
        if not request.url.startswith(("file:", "data:", "blob:")):
            faults.append(f"network request: {request.url}")
        elif request.url.startswith("file:") and not file_of(request.url).exists():
            faults.append(f"missing file: {request.url}")

    def crashed(error):
        faults.append(f"script error: {error.message}")

    tab.on("request", requested)
    tab.on("pageerror", crashed)
    tab.goto(path.as_uri(), timeout=120_000)
    found = tab.evaluate(INSPECT)
    tab.evaluate("async () => { await document.fonts.ready }")
    faults += tab.evaluate(LAYOUT)
    tab.remove_listener("request", requested)
    tab.remove_listener("pageerror", crashed)
    found["faults"] += faults
    return found


def visit_all(program, paths):
    """Visit pages in several browsers at once, since typesetting takes seconds for each."""

    def visit_share(share):
        with open_tab(program) as tab:
            return {path: visit(tab, path) for path in share}

    count = min(os.cpu_count() or 1, 4, len(paths))
    with ThreadPoolExecutor(count) as pool:
        shares = pool.map(visit_share, [paths[start::count] for start in range(count)])
        return {path: page for share in shares for path, page in share.items()}


def file_of(url):
    return Path(url2pathname(urlsplit(url).path))


def faults_of(pages):
    """List the faults of visited pages, their dead links among them."""
    faults = []
    for path, page in pages.items():
        found = list(page["faults"])
        for link in sorted(set(page["links"])):
            target, anchor = file_of(link), unquote(urlsplit(link).fragment)
            if not target.is_file():
                found.append(f"dead link: {link}")
            elif anchor and target in pages and anchor not in pages[target]["anchors"]:
                found.append(f"dead anchor: {link}")
        faults += [f"{path.name}: {fault}" for fault in found]
    return faults


def search(tab, site, words):
    """Search as a reader does, and return the links that are offered, in order."""
    tab.goto((site / "search.html").as_uri())
    box = tab.locator("#main-content input[name=q]:visible").first
    box.fill(words)
    with tab.expect_navigation():
        box.press("Enter")
    expect(tab.locator("p.search-summary")).not_to_be_empty(timeout=30_000)
    expect(tab.locator("#search-results h2")).to_have_text("Search Results", timeout=30_000)
    return tab.locator("ul.search > li > a").evaluate_all("links => links.map(a => a.href)")


def test_every_page_is_sound(chromium, site):
    paths = [*sorted(site.glob("book/**/*.html")), site / "search.html", site / "genindex.html"]
    pages = visit_all(chromium, paths)
    faults = faults_of(pages)
    assert not faults, "\n".join(faults)
    assert sum(page["formulas"] for page in pages.values()) > 100


def test_search_finds_a_chapter_and_invents_none(chromium, site):
    with open_tab(chromium) as tab:
        found = set(map(file_of, search(tab, site, "Tsallis salinity")))
        assert search(tab, site, "xylophone") == []
    assert site / "book" / "bayes" / "08-tsallis-regression.html" in found
    assert all(path.is_file() for path in found)


@pytest.mark.parametrize(
    ("words", "term"),
    [
        ("Godambe", "Godambe-"),
        ("godambe information", "Godambe-information"),
        ("sandwich", "Sandwich"),
        ("Lepski", "Lepski"),
        ("Tsallis score", "Tsallis-score"),
    ],
)
def test_search_finds_a_definition_first(chromium, site, words, term):
    with open_tab(chromium) as tab:
        first, *_ = search(tab, site, words)
        tab.goto(first)
        assert urlsplit(first).fragment.startswith(f"term-{term}")
        expect(tab.locator("dl.glossary dt:target")).to_be_visible()


def slider_states(tab):
    """For each slider: its position, the frames that are drawn, and whether its text is theirs."""
    return tab.locator(".srlib-slider").evaluate_all(
        """sliders => sliders.map(slider => {
          const frames = [...slider.querySelectorAll(".frame")];
          const drawn = frames.filter(frame => getComputedStyle(frame).display !== "none");
          return [slider.querySelector("input").valueAsNumber, drawn.map(g => frames.indexOf(g)),
            slider.querySelector("output").textContent === drawn[0].dataset.text];
        })"""
    )


def agrees_after_back(tab, page, elsewhere):
    def agrees():
        return all(drawn == [value] and text for value, drawn, text in slider_states(tab))

    tab.goto(page.as_uri(), timeout=120_000)
    before = slider_states(tab)
    for control, (value, *_) in zip(tab.locator(".srlib-slider input").all(), before, strict=True):
        control.press("ArrowLeft" if value else "ArrowRight")
    assert agrees()
    assert slider_states(tab) != before
    tab.goto(elsewhere.as_uri())
    tab.go_back(timeout=120_000)
    tab.wait_for_timeout(300)  # the browser restores forms just after the page has loaded
    return agrees()


def test_sliders_agree_with_their_pictures_after_back(chromium, site, tmp_path):
    pages = [p for p in site.glob("book/**/*.html") if "srlib-slider" in p.read_text("utf-8")]
    assert pages
    (elsewhere := tmp_path / "elsewhere.html").touch()
    text = pages[0].read_text("utf-8")
    article = text[text.index("<article") : text.index("</article>")]
    (broken := tmp_path / "broken.html").write_text(
        article.replace('autocomplete="off"', ""), "utf-8"
    )
    with open_tab(chromium) as tab:
        assert [page.name for page in pages if not agrees_after_back(tab, page, elsewhere)] == []
        assert not agrees_after_back(tab, broken, elsewhere)


@pytest.mark.parametrize("name", ["06-parabola", "07-log-gamma", "08-regression"])
def test_the_papers_tables_print_whole(chromium, site, name):
    with open_tab(chromium) as tab:
        tab.set_viewport_size(PAPER)
        tab.emulate_media(media="print")
        tab.goto((site / "book" / "higher-order" / f"{name}.html").as_uri(), timeout=120_000)
        tables = tab.locator("article table", has=tab.locator("th", has_text="ours")).all()
        assert tables
        for table in tables:
            expect(table).to_be_visible()
            assert table.evaluate("table => table.scrollWidth <= table.clientWidth + 2")
            box = table.bounding_box()
            assert 0 <= box["x"] < box["x"] + box["width"] <= PAPER["width"]


def test_each_kind_of_fault_is_caught(chromium, site, tmp_path):
    page = tmp_path / "faulty.html"
    with socket.create_server(("127.0.0.1", 0)) as server:
        page.write_text(
            rf"""<script src="{(site / "_static/mathjax/tex-chtml.js").as_uri()}"></script>
            <script src="http://127.0.0.1:{server.getsockname()[1]}/remote.js"></script>
            <script>undefinedFunction()</script>
            <article>
              <span class="math">\(x^1^2\)</span> <span class="math">\(\nonsense\)</span>
              <span class="math">\(x</span> <p>$\alpha$</p>
              <img src="absent.png" alt="absent.png">
              <pre style="overflow: auto">{"wide " * 50}</pre> <pre>{"wide " * 50}</pre>
              <a href="absent.html">page</a> <a href="#absent">section</a>
            </article>"""
        )
        faults = faults_of(visit_all(chromium, [page]))
    assert {fault.split(": ")[1] for fault in faults} == {
        "network request",
        "script error",
        "MathJax error",
        "undefined TeX command",
        "maths not typeset",
        "TeX in the prose",
        "missing file",
        "broken image",
        "no alt text",
        "dead link",
        "dead anchor",
        "cut without a sign",
        "wider than the screen",
    }


@pytest.mark.parametrize(
    ("ci", "outcome"), [("", pytest.skip.Exception), ("true", pytest.fail.Exception)]
)
def test_only_ci_insists_on_a_browser(monkeypatch, tmp_path, ci, outcome):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CHROMIUM", "")
    monkeypatch.setenv("CI", ci)
    with pytest.raises((pytest.skip.Exception, pytest.fail.Exception)) as raised:
        find_chromium()
    assert raised.type is outcome

"""The page in a real browser."""

import shutil

import pytest

pytestmark = pytest.mark.slow

QUIET = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
QUIET += ["--disable-component-update", "--disable-sync"]


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        pytest.skip("no Chromium is on PATH")
    playwright = pytest.importorskip("playwright.sync_api")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium, args=QUIET)
        yield browser
        browser.close()


@pytest.mark.parametrize("width", [1280, 360], ids=["desktop", "phone"])
def test_the_page_fits_and_needs_nothing_else(browser, page, width):
    tab = browser.new_page(viewport={"width": width, "height": 800}, offline=True)
    requests, surprises = [], []
    tab.on("request", lambda request: requests.append(request.url))
    tab.on("console", lambda message: surprises.append(message.text))
    tab.goto(page.as_uri())
    for summary in tab.locator("summary").all():
        summary.click()

    assert [url for url in requests if not url.startswith("data:")] == [page.as_uri()]
    assert surprises == []
    assert tab.evaluate("document.documentElement.scrollWidth") <= width
    assert "<script>alert(1)</script>" in tab.inner_text("#archetypes")
    scales = tab.evaluate("[...document.images].map(each => each.width / each.naturalWidth)")
    assert len(scales) == 6
    assert all(0.8 < scale <= 1.01 for scale in scales), "a picture's text would be too small"


def test_on_paper_the_colours_and_the_command_are_kept(browser, page):
    tab = browser.new_page(viewport={"width": 680, "height": 1000}, offline=True)
    tab.goto(page.as_uri())
    tab.emulate_media(media="print")
    badge = tab.locator(".fa-badge").first
    assert badge.evaluate("each => getComputedStyle(each).printColorAdjust") == "exact"
    assert tab.locator("#reproduce pre").evaluate("each => each.checkVisibility()")

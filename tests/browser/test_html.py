"""The HTML report, in a real browser."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

from tests.conftest import needs
from tests.formats.editing import threads_named, with_chunks
from tests.lab import MS, cgtrace
from tracer.cli.html_report import write_html
from tracer.cli.reading import Reading
from tracer.measure import charts

HOSTILE = "</script><b>"
WHATIF_POINTS = """async () => {
    const curves = (await shown[1]).model.renderers.filter((each) => each.glyph instanceof Bokeh.Scatter);
    return curves.flatMap((each) => [...each.data_source.data.y]).filter(Number.isFinite).length;
}"""
PLACE_OF_SLOWEST = """() => {
    const { x, y } = sources.requests.data, row = y.indexOf(Math.max(...y));
    const { el, frame } = Bokeh.index.get_one(panels.requests), box = el.getBoundingClientRect();
    return [box.x + frame.x_scale.compute(x[row]), box.y + frame.y_scale.compute(y[row])];
}"""


def drawn(page):
    return page.evaluate("[...sources.requests.data.y]")


@pytest.fixture
def page():
    needs("chromium")
    with sync_playwright() as playwright:
        fresh = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        complaints, fetched = [], []
        fresh.on("console", lambda message: complaints.append(message.text))
        fresh.on("pageerror", complaints.append)
        fresh.on("request", lambda request: fetched.append(request.url))
        yield fresh
        assert complaints == []
        assert [url.partition(":")[0] for url in fetched] == ["file"]


def show(page, path):
    page.goto(path.as_uri())
    page.wait_for_selector("body[data-ready]")


@pytest.mark.parametrize(("scheme", "paper"), [("light", "rgb(255, 255, 255)"), ("dark", "rgb(20, 24, 29)")])
def test_zoom_click_and_hostile_names(page, released, tmp_path, scheme, paper):
    file = with_chunks(tmp_path / "names.cgtrace", released, threads_named(HOSTILE), target=HOSTILE).file
    cgtrace("report", file, "--html", tmp_path / "report.html")
    page.emulate_media(color_scheme=scheme)
    show(page, tmp_path / "report.html")
    assert page.inner_text("h1") == released.verdict["text"]
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == paper
    assert len(drawn(page)) == released.summary["requests"]["count"]
    assert HOSTILE in page.inner_text(".grid")
    assert page.locator("#whatif canvas").first.is_visible()
    assert page.evaluate(WHATIF_POINTS) > 4

    x, y = page.evaluate(PLACE_OF_SLOWEST)
    page.mouse.move(x, y)
    page.get_by_text("ms, from").wait_for()
    page.mouse.click(x, y)
    assert "Held by a burst" in page.inner_text("#detail:has-text('took')")

    page.mouse.move(400, y + 100)
    page.mouse.down()
    page.mouse.move(600, y + 100, steps=4)
    page.mouse.up()
    page.wait_for_function("() => panels.lanes && Bokeh.index.find_one(panels.lanes)?.has_finished()")
    assert page.evaluate("sources.names.data.text[0]").startswith(HOSTILE)
    assert {"running", "throttled"} <= set(page.evaluate("sources.lanes.data.part"))
    assert 0 < len(drawn(page)) < released.summary["requests"]["count"] / 2

    page.mouse.dblclick(400, y + 100)
    page.wait_for_function("() => column.children.length === 3")
    assert len(drawn(page)) == released.summary["requests"]["count"]


def test_thinning_keeps_the_slowest(page, released, tmp_path, monkeypatch):
    monkeypatch.setattr(charts, "POINTS", 30)
    write_html(Reading(released.file), tmp_path / "report.html")
    show(page, tmp_path / "report.html")
    slowest = sorted((each["end_ns"] - each["start_ns"]) / MS for each in released.timeline["requests"])[-10:]
    assert len(drawn(page)) < 45
    assert sorted(drawn(page))[-10:] == pytest.approx(slowest)


def test_a_span_with_nothing_in_it(page, released, tmp_path):
    cgtrace("report", released.file, "--to", "1us", "--html", tmp_path / "report.html")
    show(page, tmp_path / "report.html")
    assert "never ran" in page.inner_text("h1")

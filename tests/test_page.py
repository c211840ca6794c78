"""The HTML report: its limits, its plots, and how a real browser shows it."""

import base64
import io
import json
import math
import os
import re
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from selenium import webdriver

from samebits.recording.manifest import Fact
from samebits.report import page, plot, terminal, thumbnails, views
from samebits.report.blocks import Card, Excerpt, Headline, Notes, Pictures, Plot, Rows, Table
from samebits.report.result import Cause, Layer, Picture, Result

MARKUP = """"'></title></style></svg><script>document.title = 'ran'</script><img src=stray.png>{{ 1 }}"""


def png(pixels):
    file = io.BytesIO()
    Image.fromarray(pixels.astype(np.uint8)).save(file, "PNG", compress_level=1)
    return file.getvalue()


def noise(side):
    return png(np.random.default_rng(0).integers(0, 256, (side, side, 3)))


def every_block(text, length=20):
    """With `text` wherever a user's text can stand."""
    pairs, texts = [(text, text)] * length, [text] * length
    return [
        *(Headline(text, tone) for tone in ("good", "bad", "doubtful")),
        *(Card(text, text, text, tone, text, texts, pairs) for tone in ("good", "bad", "doubtful")),
        Rows([*pairs, ("", f"python {text}")], text),
        Pictures([Picture(text, noise(8), noise(8), noise(8), 255.0)]),
        Table(text, [text] * 8, [[text] * 8] * length, [1]),
        Plot(text, texts, {f"{text}{n}": [10.0**-n, None, 0, math.inf] * (length // 4) for n in range(3)}),
        Excerpt(text, texts),
        Notes(texts),
    ]


def numbered(length, brief):
    return Table("Rows", ["Name"], [[f"row {index}."] for index in range(length)], brief)


def test_the_verdict_and_the_fix_come_first():
    result = Result(
        verdict="differs",
        summary="Runs differ from step 0.",
        causes=[Cause("hash-order", "corpus.py", 20, True, "sort the words", "for word in words:", [])],
        layers=[Layer(name, "linear", "model.py", 3, 1e-7, (None, None), "carries") for name in "ab"],
        by_step=[(0, 0.0), (1, 1e-7)],
        environments=[Fact("packages", "torch", "2.9", "2.13")],
    )
    body = page.render(views.blocks(result)).partition("</style>")[2]

    expected = result.summary, "sort the words", "Error by layer", "by step", "The environments"
    assert sorted(expected, key=body.index) == list(expected)
    assert body.count("<h2>Error by layer") == 1


@pytest.mark.parametrize(
    ("blocks", "remark"),
    [
        (lambda: every_block('"' * 100_000, 2_000), "characters left out"),
        (lambda: every_block("猫\udc80" * 100, 4) * 60, "130 more like this left out"),
        (lambda: [Pictures([Picture("x", *[noise(300)] * 3, 1)] * 100)], "92 pictures left out"),
    ],
    ids=["long texts", "many blocks", "pictures"],
)
def test_the_size_is_bounded(blocks, remark):
    html = page.render([*blocks(), Headline("The end", "good")][::-1])

    assert len(html.encode()) < 5_000_000
    assert remark in html and "The end" in html


def test_a_flood_of_findings_leaves_room_for_what_follows():
    cards = [Card("main.py:1", "clock", "", "bad", "x" * 10_000, ["y" * 10_000] * 20, [])] * 1_000
    html = page.render([*cards, Rows([("To pin", "threads=1")])])

    assert "950 more like this left out" in html and "threads=1" in html


def test_a_long_table_is_folded_and_keeps_its_brief_rows():
    visible, _, folded = page.render([numbered(100_000, [7, 99_999])]).partition("<details>")

    assert re.findall(r'"stressed"><td>row (\d+)', visible) == ["7", "99999"]
    assert "row 0." not in visible and "row 0." in folded
    assert "98,000 rows left out" in folded


@pytest.mark.parametrize(("brief", "stressed"), [([], 0), ([1], 1), ([0, 1, 2], 0)])
def test_a_short_table_is_whole_and_stresses_only_a_subset(brief, stressed):
    html = page.render([numbered(3, brief)])

    assert html.count("<td>") == 3 and "<details>" not in html
    assert html.count('class="stressed"') == stressed


def test_a_long_output_keeps_its_end():
    html = page.render([Excerpt("Its output ends:", ["noise"] * 9_999 + ["KeyError"])])

    assert "8,000 lines left out" in html and "KeyError" in html


@pytest.mark.parametrize("render", [page.render, lambda blocks: terminal.render(blocks).plain])
def test_unprintable_characters_are_spelled_out(render):
    shown = render(every_block("\x1b[31m\x1b[2Ka\x00\udc80\u202eb"))

    assert r"a\x00\udc80\u202eb" in shown and "[2K" not in shown
    assert shown.replace("\n", "").isprintable()


def test_thinning_keeps_the_peaks_and_the_ends():
    errors = [1e-7] * 100_000
    errors[54_321] = 1e-2
    layout = plot.lay_out(Plot("", [f"step {index}" for index in range(100_000)], {"gap": errors}), 2_000)

    ((line,),) = (curve.runs for curve in layout.curves)
    assert len(line) == 250 and (line[0].x, line[-1].x) == (0, 100)
    assert min(line, key=lambda point: point.y) == (54.32, 0)
    assert sum("gap: 0.01 at step 54321" in column.lines for column in layout.columns) == 1


@given(st.lists(st.none() | st.floats(min_value=0), min_size=2, max_size=40))
def test_larger_errors_are_drawn_higher_and_all_inside_the_plot(errors):
    layout = plot.lay_out(Plot("", [""] * len(errors), {"gap": errors}), 2_000)

    points = [point for run in layout.curves[0].runs for point in run]
    measured = [error for error in errors if error is not None]
    heights = [point.y for _, point in sorted(zip(measured, points, strict=True))]
    assert heights == sorted(heights, reverse=True)
    assert all(0 <= at <= 100 for point in points for at in point) and len(layout.decades) <= 7


def test_the_axis_is_logarithmic_with_lanes_for_zero_and_infinity():
    errors = [0, 1e-8, 1e-6, None, 1e-4, math.inf, math.nan]
    layout = plot.lay_out(Plot("", [""] * len(errors), {"gap": errors}), 2_000)

    ticks = dict(layout.decades + layout.lanes)
    drawn = [[ticks[point.y] for point in run] for run in layout.curves[0].runs]
    assert drawn == [["equal", "1e-8", "1e-6"], ["1e-4", "inf", "inf"]]


def test_one_wrong_pixel_survives_scaling_down():
    difference = np.zeros((256, 256))
    difference[100, 37] = 255
    (shown,) = thumbnails.of([Picture("x", noise(256), noise(256), png(difference), 1)], 50_000)

    file = base64.b64decode(shown.sources[2].partition(",")[2])
    assert shown.reduced_by == 4 and np.asarray(Image.open(io.BytesIO(file))).max() == 255


@pytest.fixture(scope="module")
def browser():
    binary, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (binary and driver):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs chromium and chromedriver on the PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = binary
    # Chromium's sandbox refuses to run as root. With no name resolving, its own services stay offline too.
    for argument in ("--headless", "--no-sandbox", "--host-resolver-rules=MAP * ~NOTFOUND"):
        options.add_argument(argument)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chromium:
        yield chromium


@pytest.fixture
def show(browser, tmp_path):
    """Opens a page with all its folds open, and returns a function that evaluates expressions in it."""

    def show(html, scheme="light", width=1100):
        path = tmp_path / "page.html"
        path.write_text(html, encoding="utf-8")
        screen = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
        media = {"features": [{"name": "prefers-color-scheme", "value": scheme}]}
        browser.execute_cdp_cmd("Emulation.setEmulatedMedia", media)
        for log in ("browser", "performance"):
            browser.get_log(log)  # Reading empties it.
        browser.get(path.as_uri())
        evaluate("all('details').forEach(fold => fold.open = true)")
        return evaluate

    def evaluate(expression):
        return browser.execute_script(
            f"const all = s => [...document.querySelectorAll(s)]; return {expression}"
        )

    return show


def notebook(fragment, theme="light"):
    """Like JupyterLab: with rules of its own for what an output holds, and with no security policy."""
    ink, paper = ("black", "white") if theme == "light" else ("white", "black")
    return f"""<!doctype html><meta charset="utf-8">
        <style>
            body {{ color: {ink}; background: {paper} }}
            .output table, .output h1 {{ color: {ink} }}
            .output tbody tr:nth-child(odd) {{ background: gray }}
        </style>
        <body data-jp-theme-light="{str(theme == "light").lower()}">
        <div id="outside"><h1 class="bad">Title</h1><pre>code</pre><table><tr><td>cell</table></div>
        <div class="output">{fragment}</div>"""


@pytest.mark.parametrize(
    "render", [page.render, lambda blocks: notebook(page.fragment(blocks))], ids=["page", "fragment"]
)
def test_markup_stays_text_and_nothing_is_fetched(browser, show, render):
    elements = "all('*').map(element => [element.tagName, ...element.getAttributeNames()])"
    expected = show(render(every_block("x" * len(MARKUP))))(elements)
    evaluate = show(render(every_block(MARKUP)))

    assert evaluate(elements) == expected
    assert set(evaluate("all('.samebits :is(h1, td, dt)').map(e => e.textContent)")) == {MARKUP}
    assert browser.get_log("browser") == []  # Where a breach of the policy would be reported.
    events = [json.loads(entry["message"])["message"] for entry in browser.get_log("performance")]
    urls = {e["params"]["request"]["url"] for e in events if e["method"] == "Network.requestWillBeSent"}
    assert {url for url in urls if not url.startswith("data:image/png")} == {browser.current_url}


def test_the_policy_stops_what_escaping_might_miss(show):
    stray = "<script>document.title = 'ran'</script><style>h1 { display: none }</style></main>"
    evaluate = show(page.render([Headline("Same.", "good")]).replace("</main>", stray))

    assert evaluate("document.title") == "samebits: Same."
    assert evaluate("getComputedStyle(all('h1')[0]).display") == "block"


# For each text and curve: its colour and the one behind it, which a canvas turns into bytes.
COLOURS = """(() => {
    const canvas = document.createElement('canvas').getContext('2d', {willReadFrequently: true});
    const bytes = colour => {
        canvas.reset();
        canvas.fillStyle = colour;
        canvas.fillRect(0, 0, 1, 1);
        return [...canvas.getImageData(0, 0, 1, 1).data];
    };
    const behind = element => {
        const colour = bytes(getComputedStyle(element).backgroundColor);
        return colour[3] ? colour : behind(element.parentElement);
    };
    const hasText = element => [...element.childNodes].some(node => node.nodeType == 3 && node.data.trim());
    return all('.samebits :not(style, title)').filter(e => hasText(e) || e.matches('path')).map(element => {
        const style = getComputedStyle(element);
        return [element.tagName, bytes(element instanceof SVGElement ? style.fill : style.color), behind(element)];
    });
})()"""


def luminance(colour):
    """As WCAG defines it."""
    channels = np.array(colour[:3]) / 255
    linear = np.where(channels <= 0.04045, channels / 12.92, ((channels + 0.055) / 1.055) ** 2.4)
    return linear @ [0.2126, 0.7152, 0.0722]


@pytest.mark.parametrize(
    ("scheme", "theme"), [("light", None), ("dark", None), ("light", "dark"), ("dark", "light")]
)
def test_the_contrast_holds(show, scheme, theme):
    blocks = every_block("text", 24)
    colours = show(notebook(page.fragment(blocks), theme) if theme else page.render(blocks), scheme)(COLOURS)

    assert {"H1", "TD", "SUMMARY", "text", "path"} <= {name for name, _, _ in colours}
    for name, ink, paper in colours:
        darker, lighter = sorted(map(luminance, (ink, paper)))
        assert (lighter + 0.05) / (darker + 0.05) >= 4.5, name
        assert (luminance(paper) < 0.5) == ((theme or scheme) == "dark"), name


def test_a_fragment_leaves_the_notebook_as_it_is(show):
    styles = """all('body, #outside *').map(element => getComputedStyle(element))
        .map(style => [style.color, style.background, style.font, style.margin, style.padding, style.colorScheme])"""

    assert show(notebook(page.fragment(every_block("text"))))(styles) == show(notebook(""))(styles)


def test_pictures_decode_side_by_side_and_small_ones_stay_sharp(show):
    pictures = [Picture("small", *[noise(8)] * 3, 1234.5), Picture("large", *[noise(600)] * 3, 2.0)]
    evaluate = show(page.render([Pictures(pictures)]))

    shown = evaluate("all('img').map(i => [i.naturalWidth, getComputedStyle(i).imageRendering])")
    assert shown == [[8, "pixelated"]] * 3 + [[300, "auto"]] * 3
    assert len(set(evaluate("all('img').map(i => i.y)"))) == 2 and evaluate("all('img')[0].width") > 200
    text = evaluate("document.body.innerText")
    assert "brightened 1,234x" in text and "scaled down to 1/2" in text


@pytest.mark.parametrize("text", ["W" * 300, "猫" * 300, "a few words"], ids=["long", "wide", "short"])
def test_nothing_overflows_on_a_phone(show, text):
    evaluate = show(page.render(every_block(text, 4)), width=320)

    # A table scrolls inside its own box.
    outside = """all('main :not(.grid *)').filter(element => {
        const box = element.getBoundingClientRect();
        return box.left < 0 || box.right > document.documentElement.clientWidth;
    }).map(element => element.tagName)"""
    assert evaluate(outside) == []
    assert evaluate("document.documentElement.scrollWidth <= document.documentElement.clientWidth")

"""The page of `--report`, in a real browser."""

import csv
import json
import re
import subprocess

import pytest
from harness import programs
from harness.browser import firefox

# Anything that a name made the browser fetch would go to the test's own proxy.
BAIT = "http://127.0.0.1:1/bait"
CLASS = f"<img src={BAIT}>"
TENANT = f"\"'></svg><script src={BAIT}></script>"
POOL = "</style><u>&amp;{{7*7}}"
DESCRIPTION = f"</title><link rel=stylesheet href={BAIT}>"

POLICY = {
    "version": 1,
    "identity": {"tenant": {"header": "x-weirgate-tenant"}},
    "pools": {POOL: {"max_active": 4, "cluster": "main"}},
    "models": {"*": {"price": {"input": 3, "output": 15}}},
    "classes": {"interactive": {}, CLASS: {"priority": 5}},
}
SCENARIO = {
    "description": DESCRIPTION,
    "length": "2m",
    "faults": [{"kind": "error", "from": "30s", "until": "1m"}],
}
CHARTS = [
    "Useful answers",
    f"Slots in use at {POOL}",
    "Waiting",
    "Time to first output",
    "Stage",
    "Spend",
]


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    (folder / "policy.json").write_text(json.dumps(POLICY))
    (folder / "<u>.json").write_text(json.dumps(SCENARIO))
    callers = [("interactive", TENANT), ("interactive", "web"), (CLASS, "etl")]
    with (folder / "trace.csv").open("w", newline="") as trace:
        rows = ([at / 5, 500, 100, *callers[at % 3]] for at in range(600))
        csv.writer(trace).writerows(
            [["time_s", "input_tokens", "output_tokens", "class", "tenant"], *rows]
        )
    flags = ["policy.json", "<u>.json", "--trace", "trace.csv", "--report", "report.html"]
    done = subprocess.run(
        [programs.WEIRGATE, "simulate", *flags],
        cwd=folder,
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.stdout.endswith("The report is in report.html\n"), done.stderr
    return folder / "report.html"


@pytest.fixture(scope="module", params=[False, True], ids=["light", "dark"])
def is_dark(request):
    return request.param


@pytest.fixture(scope="module")
def browser(is_dark, tmp_path_factory):
    with firefox(tmp_path_factory.mktemp("firefox"), is_dark) as browser:
        yield browser


def luminance(colour):
    parts = [int(part) / 255 for part in re.findall(r"\d+", colour)[:3]]
    linear = [
        part / 12.92 if part <= 0.04045 else ((part + 0.055) / 1.055) ** 2.4 for part in parts
    ]
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]


def test_verdicts_come_first_and_each_chart_has_its_twin_beside_it(browser, page):
    browser.open(page, width=1280)
    assert browser.each("h2") == ["Verdicts", "Callers", "Timelines", "Notes"]
    findings = browser.each(".finding")
    assert (len(findings), findings[0], browser.each(".outcome strong")) == (
        7,
        "Failed",
        ["Failed"],
    )
    assert browser.each(".chart h3") == CHARTS

    boxes = browser.each(".plot", "it.getBoundingClientRect().toJSON()")
    marks = browser.each(".mark", "it.getBoundingClientRect().toJSON()")
    assert len(boxes) == len(marks) == 2 * len(CHARTS)
    assert all(
        ours["top"] == twin["top"] and ours["right"] < twin["left"]
        for ours, twin in zip(boxes[::2], boxes[1::2], strict=True)
    )
    for box, mark in zip(boxes, marks, strict=True):
        assert [
            (mark[edge] - box["left"]) / box["width"] for edge in ("left", "right")
        ] == pytest.approx([0.25, 0.5], abs=0.01)
    axes = browser.each(".up")
    assert axes[::2] == axes[1::2]
    assert "open" in browser.each(".stages .strip span", "it.dataset.state")


def test_the_slots_that_are_drawn_are_those_that_were_used(browser, page):
    browser.open(page, width=1280)
    # Five calls a second hold a slot for half a second each, and none while the provider is down.
    top = float(browser.each(".up span:last-child")[0])
    for time, slots, is_filled in [(15, 2.2, True), (15, 2.8, False), (45, 0.2, False)]:
        point = f"new DOMPoint({time / 120 * 100}, {100 - slots / top * 100})"
        assert browser.each(".area", f"it.isPointInFill({point})")[0] == is_filled, (time, slots)


def test_names_stay_text_and_nothing_is_fetched(browser, page):
    browser.open(page, width=1280)
    text = browser.evaluate("document.body.innerText")
    assert [name for name in (CLASS, TENANT, POOL, DESCRIPTION) if name not in text] == []
    assert browser.evaluate("document.title") == "<u> · Weirgate"
    assert browser.each("script, img, u, [src], [href]", "it.outerHTML") == [
        '<link rel="icon" href="data:,">'
    ]
    assert not re.search(r"url\(|@import", page.read_text())
    assert browser.evaluate("performance.getEntriesByType('resource').length") == 0
    assert [line for line in browser.proxy.asked if not re.search(r"mozilla|firefox", line)] == []


@pytest.mark.parametrize("width", [500, 900])
def test_it_fits_its_window_and_follows_the_theme(browser, page, is_dark, width):
    browser.open(page, width)
    assert browser.evaluate(
        "document.documentElement.scrollWidth <= document.documentElement.clientWidth"
    )
    assert min(browser.each(".plot", "it.clientWidth")) > 250

    [paper] = browser.each(".verdicts", "getComputedStyle(it).backgroundColor")
    assert (luminance(paper) < 0.1) == is_dark
    for ink in set(
        browser.each("h1, h3, p, td, figcaption, .finding, .up span", "getComputedStyle(it).color")
    ):
        darker, lighter = sorted(map(luminance, (ink, paper)))
        assert (lighter + 0.05) / (darker + 0.05) >= 4.5, ink

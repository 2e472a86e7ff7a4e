"""The HTML report, as a browser shows it."""

import html
import json
import re
import shutil
import subprocess

import numpy as np
import pytest

import legato

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
MARKUP = '</pre></title></svg><img src=x onerror="window.ran=1"><script>window.ran=1</script>&amp;\''

# The page forbids scripts, so this one looks at it from outside its frame.
INSPECTOR = """<iframe src="report.html" style="width:{width}px;height:900px"></iframe><pre></pre><script>
onload = () => {{
  const page = frames[0].document, all = selector => [...page.querySelectorAll(selector)];
  const folded = {{text: page.body.innerText, height: page.documentElement.scrollHeight}};
  all("details").forEach(one => one.open = true);
  const sticksOut = one => {{
    const inner = one.getBoundingClientRect(), outer = one.ownerSVGElement.getBoundingClientRect();
    return inner.right > outer.right + 1 || inner.left < outer.left - 1;
  }};
  document.querySelector("pre").textContent = JSON.stringify({{
    folded, text: page.body.innerText, title: page.title,
    tags: [...new Set(all("*").map(one => one.localName))],
    overflows: page.documentElement.scrollWidth > page.documentElement.clientWidth,
    outside: all("[src], [href]").map(one => one.getAttribute("href")).filter(link => !page.querySelector(link)),
    boxes: all("svg .box").length, flows: all("svg .flow").length,
    clipped: all("svg text").filter(sticksOut).length,
    marked: all("mark").map(one => one.innerText.replace(/ +/, "")),
  }});
}}</script>"""


def shown(report, folder, width=1200):
    if CHROMIUM is None:
        pytest.skip("needs Chromium")
    report.save(folder / "report.html")
    (folder / "inspector.html").write_text(INSPECTOR.format(width=width))
    flags = "--headless --no-sandbox --disable-gpu --disable-background-networking --allow-file-access-from-files"
    command = [
        CHROMIUM,
        *flags.split(),
        f"--user-data-dir={folder}/profile",
        "--dump-dom",
        (folder / "inspector.html").as_uri(),
    ]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=300, check=True).stdout
    page = json.loads(html.unescape(re.search("<pre>(.*?)</pre>", dom, re.DOTALL)[1]))
    assert (page["overflows"], page["outside"], page["clipped"]) == (False, [], 0)
    return page


def toy(x, note):
    y = np.tanh(x) * 2
    if y.sum() > 0:  # <b>positive</b>
        y = np.sort(y) + 1
    return y * len(note)


def toy_report(name="toy", note="a"):
    def function(x, note):
        return toy(x, note)

    function.__code__ = function.__code__.replace(co_qualname=name)
    function.__qualname__ = name
    compiled = legato.jit(function)
    with legato.profile():
        for sign, text in [(1, note), (1, note), (-1, note), (-1, "other")]:
            compiled(np.full(4, sign, np.float32), text)
    return legato.explain(compiled)


@pytest.mark.parametrize("width", [1200, 400])
def test_a_toy(width, tmp_path):
    report = toy_report()
    page = shown(report, tmp_path, width)
    for expected in (
        "a branch depends on a tensor's value",
        "Hint: mark the function",
        "'other'",
        "(100%) from earlier segments",
    ):
        assert expected in page["folded"]["text"]
    for expected in ("the op has no native kernel", "f32[4] = tanh(v0)", "type(x) is numpy.ndarray"):
        assert expected in page["text"]
    assert page["boxes"] == len(report.segments)
    assert page["flows"] == sum(len(tensor.made_by) for one in report.segments for tensor in one.inputs) > 0
    assert page["marked"][0] == f"{report.boundaries[0].line}if y.sum() > 0:  # <b>positive</b>"


def test_markup_in_names_strings_and_source_stays_text(tmp_path):
    page = shown(toy_report(MARKUP, MARKUP[:60]), tmp_path)
    assert page["title"] == f"{MARKUP} · Legato"
    assert page["text"].count(MARKUP) >= 2 and repr(MARKUP[:60]) in page["text"]
    assert not {"img", "script"} & set(page["tags"])


def test_two_thousand_statements_fold_into_a_few_screens(tmp_path, unrolled):
    @legato.jit
    def deep(x, weights):
        for w in weights:
            x = np.tanh(x @ w) + x
            x = x / 2
        return np.sort(x)

    weights = [np.eye(4, dtype=np.float32) for _ in range(500)]
    for _ in range(2):
        deep(np.ones((2, 4), np.float32), weights)
    page = shown(legato.explain(deep), tmp_path)
    assert "2,001 statements" in page["folded"]["text"]
    assert re.search(r"x = np.tanh\(x @ w\) \+ x\s+1,500", page["folded"]["text"])
    assert page["folded"]["height"] < 2000
    assert page["text"].count("= matmul(") >= 500


def test_a_notebook_gets_the_page_in_a_frame():
    report = toy_report(MARKUP)
    frame = re.fullmatch(r'<iframe [^<>]*\bsandbox [^<>]*srcdoc="([^"<>]*)"></iframe>', report._repr_html_())
    assert html.unescape(frame[1]).partition("<body>")[2] == report.html().partition("<body>")[2]

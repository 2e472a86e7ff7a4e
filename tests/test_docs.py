"""The manual's snippets run, its commands work, its links lead somewhere, and it leaves nothing out."""

import dataclasses
import re
import shlex
from pathlib import Path

import pytest
from commands import command, needs, python
from scenarios import run_python

import legato

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    """Each with as many empty lines before it as put it at its place in the page."""
    text = page.read_text()
    found = re.finditer(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    return ["\n" * text.count("\n", 0, block.start(1)) + block[1] for block in found]


def snippets():
    for page in PAGES:
        code = blocks(page, "python")
        # A page that imports nothing only quotes from the source.
        if imported := re.findall(r"^(?:import|from) (\w+)", "".join(code), re.MULTILINE):
            yield pytest.param(page, code, id=page.name, marks=needs(*imported))


@pytest.mark.parametrize(("page", "code"), list(snippets()))
def test_snippets_run(page, code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": page.stem}
    for block in code:
        exec(compile(block, str(page), "exec"), names)
    assert legato.stats().calls > 0


def commands():
    """Those that need only NumPy. The examples' tests run the others."""
    lines = {line for page in PAGES for block in blocks(page, "sh") for line in block.splitlines()}
    found = {tuple(shlex.split(line, comments=True)[1:]) for line in lines if line.startswith("legato ")}
    return sorted(words for words in found if not re.search("paddle|torch", " ".join(words)))


@pytest.mark.parametrize("words", commands(), ids=" ".join)
def test_commands_work(words, tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    ran = command(*words, folder=tmp_path)
    assert ran.returncode == 0
    assert re.fullmatch("legato: .*saved.*\n" if words[0] == "run" else "", ran.stderr)
    assert "Legato" in ran.stdout or "result" in ran.stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    for link, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / (link or page.name)
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_walkthrough_shows_real_listings():
    page = ROOT / "docs/walkthrough.md"
    ran = run_python(blocks(page, "python")[0], LEGATO_LOG="misses,graphs,guards", LEGATO_DUMP_PASSES="1")
    shown = [line for block in blocks(page, "text") for line in block.splitlines() if line]
    assert shown and [line for line in shown if f"{line}\n" not in ran.stderr] == []


def test_the_api_page_names_every_function_and_count():
    page = (ROOT / "docs/api.md").read_text()
    functions = [f"legato.{name}" for name in legato.__all__ if name.islower()]
    counts = [f"`{field.name}`" for field in dataclasses.fields(legato.Stats)]
    assert [name for name in functions + counts if name not in page] == []


@needs("paddle")
def test_the_migration_page_maps_every_flag_of_sot():
    from paddle.jit.sot.utils import envs

    flags = [value.name for name, value in vars(envs).items() if name.startswith("ENV_")]
    page = (ROOT / "docs/migration.md").read_text()
    assert flags and [flag for flag in flags if f"`{flag}`" not in page] == []


def test_the_chart_shows_the_present_figures():
    drawn = "from benchmarks.chart import *; print(draw(read((DOCS / 'benchmarks.md').read_text())), end='')"
    assert python("-c", drawn, folder=ROOT).stdout == (ROOT / "docs/chart.svg").read_text(), "run benchmarks.chart"

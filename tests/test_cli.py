"""The command line and the reports."""

import json
import re
from pathlib import Path

import pytest

from samebits.diagnosis.causes import WORDINGS
from samebits.diagnosis.contrast.kinds import KINDS

ROOT = Path(__file__).parents[1]


def test_help_shows_the_questions_and_loads_nothing_heavy(project):
    done = project.call("python", "-X", "importtime", "-m", "samebits", "--help")

    assert "Does my script repeat? If not, why?" in done.stdout
    assert not re.search(r"\| +(numpy|torch|rich|msgspec|psutil|wrapt|jinja2)$", done.stderr, re.MULTILINE)


def test_json_has_the_keys_of_the_contract_and_progress_goes_to_stderr(project):
    project.write("import random, samebits; samebits.mark('value', random.random())")
    done = project.samebits("check", "--json", "-", "python", "main.py")
    report = json.loads(done.stdout)

    assert report.keys() >= {
        "verdict",
        "complete",
        "launches",
        "first_difference",
        "causes",
        "repeat_command",
        "numerics",
    }
    assert report["first_difference"].keys() >= {"step", "op", "module", "file", "line"}
    assert report["causes"][0].keys() >= {"kind", "file", "line", "proven", "fix"}
    assert re.search(r"Launch 3: holding unseeded-rng at main.py:1 equal \(up to about \d+ s\)", done.stderr)


def test_users_text_stays_text_in_every_report(project):
    project.write(
        "import time, samebits; samebits.mark('v', time.time_ns())  # <script>[bold]x[/bold] \x1b]0;title\x07"
    )
    done = project.samebits("check", "--html", "page.html", "--json", "result.json", "python", "main.py")
    page = (project.folder / "page.html").read_text()

    assert "<script>[bold]x[/bold]" in done.stdout and "\x1b" not in done.stdout
    assert "&lt;script&gt;" in page and "<script>" not in page
    assert json.loads((project.folder / "result.json").read_text())["verdict"] == "differs"


def test_defaults_come_from_pyproject(project):
    project.write(
        """
        [tool.samebits]
        seed = 5
        set = { threads = 3, cudnn = false }
        [tool.samebits.check]
        runs = 3
        """,
        "pyproject.toml",
    )
    project.write(
        "import os, random, samebits; print(random.random(), os.environ['OMP_NUM_THREADS']); samebits.mark('v', 1)"
    )

    assert project.run() == project.run("--seed", "5", "--set", "tf32=off") != project.run("--seed", "0")
    assert project.run().endswith(" 3\n")
    project.write("import samebits; samebits.mark('v', 1)")
    assert project.check()["launches"] == 3


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["run", "--seed", "lucky"], "whole number"),
        (["run", "--mode", "quick"], "no mode 'quick'"),
        (["run", "--mode", "none", "--seed", "3"], "seeds nothing"),
        (["run", "--pin", "main.py"], "FILE:LINE"),
        (["run", "--from", "missing.json"], "cannot read the manifest"),
        (["record", "-o", "out", "--ops", "3:1"], "--ops takes"),
        (["compare", "--a", "threads=1", "--b", "threads=1"], "the two sides are the same"),
        (["compare", "--set", "threads=1", "--b", "threads=1"], "the two sides are the same"),
        (["compare", "--b-command", "python 'x"], "no closing quotation"),
        (["check", "--runs", "1"], "--runs"),
        (["check", "--html", "missing/page.html"], "cannot write a report"),
    ],
)
def test_bad_options_are_refused_before_anything_runs(project, words, message):
    project.write("open('ran', 'w').close()")
    done = project.samebits(*words, "python", "main.py")

    assert done.returncode == 2 and message in done.stderr and "Traceback" not in done.stderr
    assert not (project.folder / "ran").exists()


@pytest.mark.parametrize(
    ("text", "message"), [("[tool.samebits]\nsed = 1", "'sed'"), ("[tool", "cannot read")]
)
def test_a_bad_pyproject_is_named(project, text, message):
    project.write(text, "pyproject.toml")
    done = project.samebits("run", "python", "-c", "pass")

    assert done.returncode == 2 and message in done.stderr and "pyproject.toml" in done.stderr


def test_each_kind_of_cause_has_a_section_in_the_docs():
    docs = (ROOT / "docs/causes.md").read_text()

    for kind in {*KINDS, *(wording.kind for wording in WORDINGS.values()), "concurrency", "racy-kernel"}:
        assert f"\n## {kind}\n" in docs


def test_links_in_the_docs_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]:
        for path, anchor in re.findall(r"\]\(([^#)]*)#?([^)]*)\)", page.read_text()):
            headings = re.findall(
                r"^#+ (.*)", (page.parent / path if path else page).read_text(), re.MULTILINE
            )
            assert anchor in ["", *(re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings)], (
                page
            )


@pytest.mark.parametrize(
    ("defaults", "said"),
    [
        ("[tool.samebits]\ncheck = true", "'check', which is not an option"),
        ("tool.samebits = 1", "not a table"),
    ],
)
def test_a_value_where_a_table_of_defaults_belongs(project, defaults, said):
    project.write(defaults, "pyproject.toml")
    done = project.samebits("env")

    assert done.returncode == 2 and said in done.stderr

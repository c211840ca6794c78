"""The commands in the docs are real. `docs/development.md` says which of them are run, and how."""

import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest
import typer

from samebits.cli import app

ROOT = Path(__file__).parents[1]
PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text(encoding="utf-8")
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
}
VERBS = typer.main.get_command(app).commands
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def blocks(page, language, start=""):
    found = FENCED.findall(PAGES[page])
    return [text.replace("\\\n", "") for named, text in found if named == language and text.startswith(start)]


def mentioned_commands(page):
    """The words after each `samebits`, with the optional parts of a synopsis given."""
    lines = [line for block in blocks(page, "") for line in block.splitlines()]
    spans = re.findall(r"`([^`]+)`", FENCED.sub("", PAGES[page]))
    lines += [f"samebits {span}" if span.partition(" --")[0] in VERBS else span for span in spans]
    for line in lines:
        line = re.sub(r"\[(OPTIONS|the options of run)\]|\[|\](\.\.\.)?", "", line)
        for mention in re.finditer(r"(?<!\S)samebits\s+(?=(\w.*))", line, re.DOTALL):
            yield shlex.split(mention[1], comments=True)


def parse(verb, *words):
    """Leaves the values unchecked, since many are placeholders."""
    command = VERBS[verb]
    context = typer.Context(command, **command.context_settings)
    command.make_parser(context).parse_args([*words, "MISSING_VALUE"])


def sessions(page):
    """Each `$` line, and the output that is shown below it."""
    entries = re.split(r"^\$ ", "".join(blocks(page, "", "$ ")), flags=re.MULTILINE)[1:]
    return [entry.split("\n", 1) for entry in entries]


def first_line(text):
    """Without its numbers, which depend on the machine."""
    return re.sub(r"\d+(\.\d+)?(e-?\d+)?", "N", text.partition("\n")[0])


@pytest.fixture
def examples(project):
    shutil.copytree(ROOT / "examples", project.folder, dirs_exist_ok=True)
    return project


def test_the_parser_takes_every_command():
    for page in PAGES:
        for words in mentioned_commands(page):
            print(page, words)  # The last is the one that failed.
            parse(*words)


def test_each_verb_has_an_example_that_is_run():
    assert {line.split()[1] for page in PAGES for line, _ in sessions(page)} == set(VERBS)


# The README's is held against an installed wheel, in `test_packaging.py`.
@pytest.mark.parametrize("page", [page for page in PAGES if sessions(page) and page != "README.md"])
def test_commands_print_what_is_shown(examples, page):
    for line, shown in sessions(page):
        done = examples.call(*shlex.split(line, comments=True))

        assert done.returncode == int(line.partition("# exits with ")[2] or 0), done.stdout + done.stderr
        assert first_line(done.stdout).startswith(first_line(shown).removesuffix("...")), done.stdout
        for place in re.findall(r"\w+\.(?:py|ipynb:cell \d+):\d+", shown):
            assert place in done.stdout


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python", "import ")])
def test_python_snippets_run(examples, page):
    for snippet in blocks(page, "python", "import "):
        runner = ["-m", "pytest", "--samebits-update"] if "def test_" in snippet else []

        examples.output(sys.executable, *runner, examples.write(snippet, "test_snippet.py"))

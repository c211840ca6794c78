"""The command: files, selection, output and exit codes."""

import json
import shlex
import shutil
from pathlib import Path

import pytest
import yaml

WASTE = "import torch\né = torch.zeros(3).cuda()\n"
LOAD = "import torch\ntorch.load('a.pt')\n"


@pytest.fixture
def project(project):
    (project.folder / "toy.py").unlink()
    return project


def found(project, *words, keys=("file", "rule")):
    return [tuple(one[key] for key in keys) for one in project.report("lint", *words)["findings"]]


def test_the_patch_applies_to_other_encodings_and_to_notebooks(project):
    script, notebook = project.write("", "gbk.py"), project.write("", "cells.ipynb")
    script.write_bytes(f"# coding: gbk\n# 张量\n{WASTE}".encode("gbk"))
    notebook.write_text(json.dumps({"cells": [{"cell_type": "code", "source": WASTE}]}, indent=1))
    project.output("sh", "-c", "samebits lint --diff --html page.html | git apply -p0")

    assert "张量" in script.read_text("gbk") and "device=" in notebook.read_text()
    assert found(project) == []


def test_lines_patch_fix_and_exit_codes(project):
    path = project.write(WASTE + "torch.load('a.pt')")
    done = project.samebits("lint")
    assert done.returncode == 1
    assert done.stdout.startswith("main.py:2:5: factory-then-move [*] torch.zeros")
    assert done.stdout.endswith("2 findings in 1 file. 1 fixable with --fix [*].\n")

    before = project.files()
    patch = project.samebits("lint", "--diff", "--fix")
    assert patch.returncode == 1 and project.files() == before
    project.write(patch.stdout, "change.patch")
    project.output("git", "apply", "-p0", "change.patch")
    patched = path.read_bytes()

    path.write_bytes(before[Path("main.py")][0])
    report = project.report("lint", "--fix")
    assert (report["exit_code"], report["fixed"], len(report["findings"])) == (1, 1, 1)
    assert path.read_bytes() == patched and b'zeros(3, device="cuda")' in patched
    assert project.output("samebits", "lint", "--diff") == ""
    assert (
        project.output("samebits", "lint", "--ignore", "load-without-map-location")
        == "No findings in 1 file.\n"
    )


def test_it_imports_no_framework_and_none_of_the_code(project):
    project.write("import helper\nhelper.set_seed(0)\n" + WASTE)
    project.write("open('ran', 'w')", "helper.py")
    done = project.samebits("lint", PYTHONPROFILEIMPORTTIME="1")
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "pathspec" in imported and imported.isdisjoint({"torch", "libcst", "helper"})
    assert not (project.folder / "ran").exists()


def test_bad_files_are_reported_and_the_rest_go_on(project):
    bad = {
        "a.py": b"x = 1\ndef (:\n",
        "b.py": b"x = 1\n\n\ny = '\xff'\n",
        "c.py": b"# coding: none\n",
        "d.py": b"\0",
        "e.ipynb": b'{\n"cells": [',
        "f.ipynb": b'{"cells": [{"cell_type": "code", "source": [1]}]}',
        "g.py": b"x = " + b"-" * 100_000 + b"1",
    }
    for name, data in bad.items():
        (project.folder / name).write_bytes(data)
    project.write(WASTE)
    lines = dict.fromkeys(bad, 1) | {"a.py": 2, "b.py": 4, "e.ipynb": 2}
    assert found(project, keys=("file", "rule", "line")) == [
        *((name, "syntax-error", line) for name, line in lines.items()),
        ("main.py", "factory-then-move", 2),
    ]
    for words, cause in ((["absent.py"], "does not exist"), (["--select", "sets"], "no rule 'sets'")):
        done = project.samebits("lint", *words)
        assert done.returncode == 2 and cause in done.stderr


def test_notebooks_name_cell_and_line(project):
    cells = [
        "%matplotlib inline\n!echo don't \\\n  stop\nfiles = !ls\nimport torch as T\nT.zeros?",
        "pip install torch",
        "%%bash\nfor x in *; do echo; done",
        "x = (5\n% 2)\nif x:\n    %cd ..\n%time y = T.ones(2).cuda()",
        "def broken(:",
        "  await start()\n  T.load('a')\n  T.load('a')  # noqa",
        "%env PYTHONHASHSEED=0",
    ]
    listed = [{"cell_type": "markdown", "source": "text"}]
    listed += [{"cell_type": "code", "source": cell.splitlines(keepends=True)} for cell in cells]
    project.write(json.dumps({"cells": listed}), "a.ipynb")
    assert found(project, keys=("rule", "cell", "line")) == [
        ("syntax-error", 6, 1),
        ("factory-then-move", 5, 5),
        ("load-without-map-location", 7, 2),
        ("late-hash-seed", 8, 1),
    ]
    assert "\na.ipynb:cell 5:5:11: factory-then-move" in project.samebits("lint").stdout


def test_comments_suppress(project):
    project.write(
        """
        import torch  # samebits: ignore-file[cudnn-disabled]
        torch.backends.cudnn.enabled = False
        torch.load("a")  # samebits: ignore
        torch.load(
            "a",
        )  # type: ignore  # samebits: ignore[set-order, load-without-map-location]
        torch.load("a")  # noqa: E501, load-without-map-location
        torch.load("a")  # samebits: ignore[set-order]
        torch.load("a")  # noqa: E501
        torch.load("# samebits: ignore")
        """
    )
    assert found(project, keys=("line",)) == [(8,), (9,), (10,)]


def test_ignored_files_are_skipped_unless_named(project):
    (project.folder / ".git").mkdir()
    project.write("out/\n*_gen.py\n", ".gitignore")
    project.write("!kept_gen.py\n/local.py\n", "src/.gitignore")
    project.write("", "env/pyvenv.cfg")
    project.write('[tool.samebits.lint]\nexclude = ["old"]', "pyproject.toml")
    for name in ("out/a", "src/a_gen", "src/kept_gen", "src/local", "src/in/local", "env/a", "old/a"):
        project.write(LOAD, f"{name}.py")

    def files(*words):
        return [file for file, _ in found(project, *words)]

    assert files() == files("src", "src/in") == ["src/in/local.py", "src/kept_gen.py"]
    assert files("out", "src/a_gen.py", "old/a.py") == ["out/a.py", "src/a_gen.py", "old/a.py"]
    [hook] = yaml.safe_load((Path(__file__).parents[1] / ".pre-commit-hooks.yaml").read_text())
    assert files(*shlex.split(hook["entry"])[2:], "old/a.py", "out/a.py") == ["out/a.py"]


def test_selection_in_pyproject_and_on_the_command_line(project):
    project.write(WASTE + LOAD + "torch.rand(2).cuda()")
    shutil.copy(project.folder / "main.py", project.folder / "old.py")
    project.write(
        """
        [tool.samebits.lint]
        select = ["ALL"]
        ignore = "random-then-move"
        per-file-ignores = {"old*.py" = ["factory-then-move", "load-without-map-location"]}
        """,
        "pyproject.toml",
    )
    assert found(project) == [("main.py", "factory-then-move"), ("main.py", "load-without-map-location")]
    assert found(project, "--ignore", "factory-then-move") == [("main.py", "load-without-map-location")]
    assert found(project, "--select", "random-then-move,set-order", "old.py") == [
        ("old.py", "random-then-move")
    ]


def test_names_stay_text_in_annotations_and_pages(project):
    project.write(WASTE.replace("()\n", "()  # <script>\n"), "a,%\n::b.py")
    done = project.samebits("lint", "--output-format", "github", "--html", "page.html")
    [line] = done.stdout.splitlines()
    assert line.startswith(
        "::error title=samebits (factory-then-move),file=a%2C%25%0A%3A%3Ab.py,line=2,col=5::"
    )
    assert "# &lt;script&gt;" in (project.folder / "page.html").read_text(encoding="utf-8")
    assert "      é = torch.zeros(3)" in project.samebits("lint", "--output-format", "full").stdout


def test_a_large_tree_is_fixed_in_several_processes(project):
    for number in range(120):
        project.write(WASTE + LOAD, f"{number:03}.py")
    report = project.report("lint", "--fix")
    assert (report["fixed"], report["files"], report["lines"]) == (120, 120, 480)
    assert [one["file"] for one in report["findings"]] == [f"{number:03}.py" for number in range(120)]

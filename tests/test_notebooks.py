"""Notebooks as commands, and the library inside a real kernel."""

import json
import shlex
import textwrap

import pytest


def write_notebook(project, *cells, name="train.ipynb", encoding="utf-8"):
    """A cell is its source, or that and a tag. A Markdown cell comes first, so the code starts in cell 2."""
    code = [
        {
            "cell_type": "code",
            "id": f"cell-{number}",
            "metadata": {"tags": tags},
            "execution_count": None,
            "outputs": [],
            "source": textwrap.dedent(source).removeprefix("\n").splitlines(keepends=True),
        }
        for number, (source, *tags) in enumerate(c if isinstance(c, tuple) else (c,) for c in cells)
    ]
    title = {"cell_type": "markdown", "id": "title", "metadata": {}, "source": "# Title"}
    path = project.write("", name)
    content = {"cells": [title, *code], "metadata": {}, "nbformat": 4, "nbformat_minor": 5}
    path.write_text(json.dumps(content, indent=1), encoding=encoding, newline="\r\n")
    return path


def places(found):
    return {(one["kind"], one["file"], one["cell"], one["line"], one["code"]) for one in found}


@pytest.fixture(autouse=True)
def own_home(project, tmp_path):
    folders = ("IPYTHONDIR", "JUPYTER_RUNTIME_DIR", "JUPYTER_CONFIG_DIR")
    project.environment |= {name: str(tmp_path / name) for name in folders}


def test_causes_are_found_at_their_cell_and_line(project):
    project.write("WORDS = open('words.txt').read().split()", "my work/corpus.py")
    project.write("a b c d e f g h i j k l", "my work/words.txt")
    name = "my work/größe.ipynb"
    write_notebook(
        project,
        "import random, samebits\nfrom time import time as now\nfrom corpus import WORDS\nwords = set(WORDS)",
        "\n\n!echo one \\\n  two\norder = [word for word in words]",
        "%%time\n\nstarted = now()",
        "%%capture\nx = 1\n%time random.seed(int(started))",
        "samebits.mark('result', [order, random.random()])",
        name=name,
        encoding="utf-8-sig",
    )
    before = project.files()
    report = project.check("--html", "../page.html", command=[name])
    assert places(report["causes"]) == {
        ("hash-order", name, 3, 4, "order = [word for word in words]"),
        ("clock", name, 4, 3, "started = now()"),
    }
    assert {cause["fix"] for cause in report["causes"]} >= {"iterate over sorted(words)"}
    assert all(cause["proven"] for cause in report["causes"])
    assert [report["first_difference"][key] for key in ("file", "cell", "line")] == [name, 6, 1]
    assert f"{name}:cell 3:4" in (project.folder.parent / "page.html").read_text(encoding="utf-8")
    assert project.files() == before


def test_the_printed_pin_makes_it_repeat(project):
    write_notebook(
        project,
        "import uuid, samebits",
        "x = 1\n%time name = uuid.uuid4().hex\nsamebits.mark('n', name)\nname",
    )
    printed = project.samebits("check", "train.ipynb").stdout
    assert "train.ipynb:cell 3:2  entropy  (proven)" in printed
    command = shlex.split(printed.partition("Without edits")[2].splitlines()[0])
    assert "train.ipynb:cell 3:2" in command
    first, second = (project.output(*command).splitlines()[-1] for _ in range(2))
    assert first == second and len(first) > 32


def test_it_runs_as_in_jupyter(project):
    write_notebook(project, "def double(x):\n    return 2 * x", name="sub/helpers.ipynb")
    write_notebook(
        project,
        "%matplotlib inline\n%load_ext autoreload\n%autoreload 2\n%env COLOUR=red\n%run helpers.ipynb",
        "import asyncio, inspect, os\nawait asyncio.sleep(0)\nlisted = !echo $COLOUR\n!echo shell {double(2)}",
        "import matplotlib.pyplot as plt\nplt.plot([1, 2])\nplt.show()\ndisplay(listed[0])",
        ("print('skipped')", "skip-execution"),
        ("1 / 0", "raises-exception"),
        "",
        "print(os.path.basename(os.getcwd()), __name__, inspect.getsource(double))",
        "exit()",
        "print('too far')",
        name="sub/train.ipynb",
    )
    printed = project.output("samebits", "run", "sub/train.ipynb", MPLBACKEND="TkAgg")
    for text in ("shell 4", "<Figure size", "'red'", "sub __main__ def double(x):"):
        assert text in printed
    assert "skipped" not in printed and "too far" not in printed


@pytest.mark.parametrize(
    ("cell", "error", "place"),
    [
        ("x = 1\nfail()", "KeyError: 'lost'", "cell 2:2"),
        ("%%capture\nx = 1\nint('a')", "ValueError", "cell 3:3"),
        ("\n\nx = 1\ndef f(:", "SyntaxError", "cell 3:3"),
        ("x = 1\n%nonsense", "%nonsense", "cell 3:2"),
    ],
)
def test_a_failing_cell_is_named(project, cell, error, place):
    write_notebook(project, "def fail():\n    raise KeyError('lost')", cell, "print('went on')")
    report = project.check(command=["train.ipynb"])
    assert report["exit_code"] == 2
    assert error in report["output"] and "went on" not in report["output"]
    assert report["output"].rstrip().endswith(f"The notebook failed at train.ipynb:{place}.")


def test_what_cannot_be_run_gets_a_clear_error(project):
    project.write("{", "torn.ipynb")
    write_notebook(project, name="empty.ipynb")
    write_notebook(project, "1")
    project.write("import sys; sys.modules['IPython'] = None", "hiding/sitecustomize.py")
    for name, reason, variables in [
        ("gone.ipynb", "No such file", {}),
        ("torn.ipynb", "not JSON", {}),
        ("empty.ipynb", "no Python code cells", {}),
        ("train.ipynb", "-m pip install ipython", {"PYTHONPATH": "hiding"}),
    ]:
        done = project.samebits("run", name, **variables)
        assert done.returncode == 2 and reason in done.stderr and "Traceback" not in done.stderr


def test_recordings_differ_in_the_edited_cell_and_not_in_stored_outputs(project):
    def record(name, *cells):
        write_notebook(project, "import numpy, samebits", *cells)
        project.record(name, command=["train.ipynb"])

    record("a", "samebits.mark('x', numpy.ones(3))")
    record("b", ("samebits.mark('x', numpy.ones(3))", "other-metadata"))
    record("c", "samebits.mark('x', numpy.zeros(3))")
    files = [
        json.loads((project.folder / n / "manifest.json").read_text())["environment"]["files"] for n in "abc"
    ]
    assert files[0] == files[1]
    assert [name for name in files[0] if files[0][name] != files[2][name]] == ["train.ipynb:cell 3"]
    report = project.report("diff", "a", "c")
    assert (report["verdict"], report["first_difference"]["cell"]) == ("differs", 3)


TRAINING = (
    "import numpy as np, torch\ntorch.manual_seed(0)",
    """
    class Noisy(torch.utils.data.Dataset):
        def __len__(self):
            return 4
        def __getitem__(self, index):
            return torch.tensor(np.random.default_rng().random(3), dtype=torch.float32)
    """,
    """
    model = torch.nn.Linear(3, 1)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for batch in torch.utils.data.DataLoader(Noisy(), 2, num_workers=1, multiprocessing_context="fork"):
        model(batch).sum().backward()
        optimizer.step()
    """,
)


def test_a_class_of_one_cell_is_followed_into_loader_workers(project):
    write_notebook(project, *TRAINING)
    report = project.check(command=["train.ipynb"])
    assert [place[:4] for place in places(report["causes"])] == [("entropy", "train.ipynb", 3, 5)]
    assert report["repeat_command"] == ["samebits", "run", "--", "train.ipynb"]


def test_transfers_follows_values_from_cell_to_cell(project):
    write_notebook(
        project,
        "import numpy as np, torch\nmodel = torch.nn.Linear(3, 1).cuda()",
        "optimizer = torch.optim.SGD(model.parameters(), 0.1)",
        """
        for step in range(12):
            scale = torch.tensor(np.random.rand(3)).float().cuda()
            model(scale + torch.ones(3).cuda()).sum().backward()
            optimizer.step()
        """,
    )
    findings = project.report("transfers", "train.ipynb")["findings"]
    avoidable = {(one["file"], one["cell"], one["line"]) for one in findings if one["avoidable"]}
    assert avoidable == {("train.ipynb", 4, 2), ("train.ipynb", 4, 3)}


@pytest.mark.slow
def test_a_kernel_started_by_jupyter_is_checked_too(project):
    write_notebook(project, "import random, samebits", "x = 1\nx = random.random()", "samebits.mark('x', x)")
    report = project.check(command=["jupyter", "execute", "train.ipynb"])
    assert [(c["kind"], c["file"], c["line"]) for c in report["causes"]] == [("unseeded-rng", "In[2]", 2)]


def test_the_library_shows_html_in_a_kernel(project):
    write_notebook(
        project,
        "import random, numpy as np, samebits, torch",
        "samebits.seed(3)\na = torch.rand(1).item(), random.random()\nsamebits.seed(3)\na == (torch.rand(1).item(), random.random())",
        "def noise():\n    return {'<b>x</b>': np.random.default_rng().random(3)}",
        ("samebits.assert_repeats(noise)", "raises-exception"),
        "samebits.compare(torch.nn.Linear(4, 4), torch.ones(4), a={'threads': 1}, b={'threads': 2})",
    )
    project.output("jupyter", "execute", "--inplace", "train.ipynb")
    cells = json.loads((project.folder / "train.ipynb").read_text())["cells"]
    seeded, (shown, error), compared = cells[2]["outputs"], cells[4]["outputs"], cells[5]["outputs"]
    assert [output["data"]["text/plain"] for output in seeded] == [["True"]]
    page = "".join(shown["data"]["text/html"])
    assert "In[3]:2" in page and "default_rng" in page and "&lt;b&gt;x" in page and "<b>x" not in page
    assert error["output_type"] == "error" and "differ" in error["evalue"]
    assert "bit for bit" in "".join(compared[-1]["data"]["text/html"])

"""The product works when it is installed away from the checkout."""

import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def wheel(folder):
    subprocess.run([sys.executable, "-m", "build", "--outdir", folder, ROOT], check=True, capture_output=True)
    return str(next(folder.glob("*.whl")))


@pytest.mark.parametrize(
    "source",
    [wheel, pytest.param(lambda folder: f"git+{ROOT.as_uri()}", marks=pytest.mark.slow)],
    ids=["wheel", "git"],
)
def test_the_example_is_diagnosed_by_an_installed_samebits(project, tmp_path, source):
    home = tmp_path / "environment"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", home], check=True)
    install = [
        sys.executable,
        "-m",
        "pip",
        "--python",
        home / "bin/python",
        "install",
        "--no-deps",
        source(tmp_path),
    ]
    subprocess.run(install, check=True, capture_output=True)
    # The dependencies come from here. A path in a .pth file does not bring the editable samebits along.
    (packages,) = home.glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    project.write((ROOT / "examples/sentiment.py").read_text(), "sentiment.py")

    done = project.call(
        home / "bin/samebits", "check", "--html", "page.html", home / "bin/python", "sentiment.py"
    )

    assert done.returncode == 1, done.stderr
    assert (packages / "samebits/py.typed").exists() and "hash-order" in (
        project.folder / "page.html"
    ).read_text()
    diagnosis = done.stdout.partition("Tried, and it repeats")[0].replace(str(home / "bin/python"), "python")
    assert diagnosis in (ROOT / "README.md").read_text(), "the README shows other output"

"""`samebits drift`, on training whose sensitivity is known."""

from pathlib import Path

import pytest

# At a rate of 1 a step takes each weight w to r w (1 - w): the logistic map, which is chaotic at r = 3.9.
LOGISTIC = """
    import os, sys, torch, samebits
    r, steps = float(os.environ.get("R", 2.5)), int(sys.argv[1])
    frozen = [torch.nn.Parameter(torch.rand(8), requires_grad=False) for _ in range(40)]
    w = torch.nn.Parameter(torch.rand(32) * 0.8 + 0.1)
    optimizer = torch.optim.SGD([*frozen, w], lr=1)
    open("model.txt", "w")
    for _ in range(steps):
        optimizer.zero_grad()
        (w**2 / 2 - r * (w**2 / 2 - w**3 / 3)).sum().backward()
        optimizer.step()
    samebits.mark("first", w[0])
"""


def test_the_steadier_of_two_commands_is_named_despite_frozen_weights(project):
    project.write(LOGISTIC)
    before = project.files()
    report = project.report(
        "drift", "--b", "R=3.9", "--b-command", "python main.py 80", "--html", "../page.html", "python", "main.py", "60"
    )  # fmt: skip
    calm, wild = report["courses"]

    assert (report["steadier"], report["exit_code"], report["steps"], report["launches"]) == ("A", 1, 60, 6)
    assert calm["amplifies_from"] is None and calm["peak"] < 1e-6
    assert 5 < wild["amplifies_from"] < 20 and wild["peak"] > 0.1
    assert 5e-8 < wild["ulp"] < 1.2e-7 and len(wild["typical"]) == 80
    assert len(set(wild["marks"]["first"])) == 2
    assert "Distance between the runs" in (project.folder.parent / "page.html").read_text()
    assert project.files() == before


def test_a_steady_model_is_plotted_in_the_terminal_even_if_some_weights_drift(project):
    project.write(
        """
        import torch, toy
        from torch import nn
        x, y = toy.data()
        net = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Tanh(), nn.Linear(8, 1))
        optimizer = torch.optim.Adam(net.parameters(), lr=1e-3)
        while True:
            optimizer.zero_grad()
            nn.functional.mse_loss(net(x), y).backward()
            optimizer.step()
        """
    )
    shown = project.output("samebits", "drift", "--steps", "50", "python", "main.py")

    assert shown.startswith("The model damps rounding noise")
    assert "* The typical weight" in shown and "step 49" in shown
    assert "a few weights that do drift" in shown and "cut short" in shown


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("import os, samebits; samebits.mark('v', os.urandom(8))", "does not repeat by itself"),
        ("import samebits; samebits.mark('v', 1)", "trains no weights"),
        pytest.param("import toy; toy.fit()", "8 steps cannot show growth", marks=pytest.mark.slow),
        pytest.param("import toy; toy.fit(scale=float('nan'))", "NaN", marks=pytest.mark.slow),
    ],
)
def test_what_cannot_be_followed_is_inconclusive(project, source, reason):
    project.write(source)
    report = project.report("drift", "python", "main.py")

    assert report["exit_code"] == 3 and reason in report["summary"]


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["tensorflow", "jax", "torch"])
def test_the_example_on_each_backend(project, backend):
    project.write((Path(__file__).parents[1] / "examples/steadier.py").read_text())
    other = "python main.py --cell gru --rate 0.3"
    words = "--steps", "500", "--b-command", other, "python", "main.py", "--optimizer", "adagrad"

    assert project.report("drift", *words, KERAS_BACKEND=backend)["steadier"] == "A"

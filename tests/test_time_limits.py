"""`same` covers a whole run, or as much of it as the user asked for."""

import json

import pytest

# The command line with a default time limit that a test can afford.
LAUNCHER = """
    import sys
    from samebits.cli import check, compare, main
    for function in (check, compare):
        function.__defaults__ = tuple(0.5 if value == 60 and index == function.__defaults__.index(60) else value for index, value in enumerate(function.__defaults__))
    main()
    """

LONG_EPOCHS = """
    import random, time, torch, toy
    net = toy.model()
    optimizer = torch.optim.SGD(net.parameters(), 0.01)
    for epoch in range(2):
        for index, batch in enumerate(torch.utils.data.DataLoader(torch.ones(100_000, 4))):
            optimizer.zero_grad()
            net(batch).sum().backward()
            optimizer.step()
            time.sleep(0.01 * (index > 10))
    print("accuracy", {})
    """


@pytest.fixture
def run_with_short_default(project, tmp_path):
    (launcher := tmp_path / "launcher.py").write_text(project.write(LAUNCHER, "launcher.py").read_text())

    def run_subcommand(*words):
        done = project.call("python", str(launcher), *words, "--json", "-", "python", "main.py")
        return json.loads(done.stdout) | {"exit_code": done.returncode}

    return run_subcommand


def test_the_default_limit_is_inconclusive_and_a_given_limit_is_not(project, run_with_short_default):
    project.write(LONG_EPOCHS.format(0.5))
    report = run_with_short_default("check")
    assert (report["verdict"], report["exit_code"]) == ("inconclusive", 3)
    assert "default time limit" in report["summary"] and "same through step" in report["summary"]
    assert "shortened to 8 batches: Same through all 16 steps" in report["notes"][0]
    assert any("--time 0" in note for note in report["notes"])
    assert run_with_short_default("check", "--steps", "3")["exit_code"] == 0
    assert project.check("--time", "0.5")["exit_code"] == 0


def test_short_epochs_reach_a_fault_after_training(project, run_with_short_default):
    project.write(LONG_EPOCHS.format("random.random()"))
    report = run_with_short_default("check")
    assert (report["verdict"], report["complete"]) == ("differs", False)
    assert [(cause["kind"], cause["line"]) for cause in report["causes"]] == [("unseeded-rng", 10)]
    assert "shortened to 8 batches" in report["notes"][0]

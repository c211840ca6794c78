"""The pytest plugin, in pytest runs of their own."""

import json
import re
import shlex

import pytest


@pytest.fixture
def run(project):
    def run(*words, **variables):
        words = ("python", "-m", "pytest", "-p", "samebits.testing.plugin", "-W", "error", *words)
        done = project.call(*words, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1", **variables)
        print(done.stdout, done.stderr)
        return done

    return run


def baselines(project):
    return {path: path.read_text() for path in project.folder.glob("baselines/*/*")}


def test_it_is_installed_and_loads_no_framework(project):
    project.write(
        """
        import sys

        def test_light(pytestconfig):
            assert pytestconfig.pluginmanager.has_plugin("samebits")
            assert not {"numpy", "torch", "tensorflow", "jax", "keras", "rich", "samebits.probe"} & {*sys.modules}
        """,
        "test_it.py",
    )
    project.output("python", "-m", "pytest", "-p", "no:hypothesispytest", "-p", "no:jaxtyping")


def test_the_fixture_seeds_and_restores(project, run):
    project.write("[pytest]\nsamebits_seed = 3", "pytest.ini")
    project.write(
        """
        import os, random, numpy as np, pytest, samebits

        def draw():
            return random.random(), np.random.rand(), np.random.default_rng().random()

        def expected(seed):
            with samebits.seed(seed):
                return draw()

        @pytest.fixture(autouse=True, scope="module")
        def unchanged():
            before = random.getstate(), np.random.get_state()[1].tolist()
            yield
            assert before == (random.getstate(), np.random.get_state()[1].tolist())
            assert "SAMEBITS_PLAN" not in os.environ

        def test_configured(samebits):
            assert draw() == expected(int(os.environ["EXPECTED"])) != expected(0)
            samebits.assert_repeats(np.random.rand, 3)

        @pytest.mark.samebits(seed=9)
        def test_marked():
            assert draw() == expected(9)
        """,
        "test_it.py",
    )
    assert run(EXPECTED="3").returncode == 0
    assert run("--samebits-seed", "4", EXPECTED="4").returncode == 0
    assert "there is no mode 'quick'" in run("--samebits-mode", "quick").stdout


def test_a_marker_turns_portable_mode_on_for_one_test(project, run):
    project.write(
        """
        import os, pytest, samebits, torch

        def draw():
            torch.manual_seed(0)
            return torch.rand(4).tolist()

        native = draw()

        @pytest.mark.samebits(mode="portable")
        def test_portable(samebits):
            assert draw() != native
            samebits.assert_repeats(draw)
            assert draw() != native

        @pytest.mark.samebits(0, "portable", ["linalg_eig"])
        def test_allowed():
            assert "linalg_eig" in os.environ["SAMEBITS_PLAN"]

        @pytest.mark.samebits
        def test_repeatable():
            assert torch.are_deterministic_algorithms_enabled()

        def test_afterwards():
            assert draw() == native and not torch.are_deterministic_algorithms_enabled()
        """,
        "test_it.py",
    )
    assert run().returncode == 0


BASELINES = """
    import os, numpy as np, pytest

    CASES = ["a", "A", "../x", "größe 日本", "a::b[c]", "\\0", "https://me:hunter2@host/", "x" * 500]

    @pytest.mark.parametrize("case", CASES)
    def test_cases(samebits, case):
        samebits.baseline(np.array([CASES.index(case)]))

    class TestModel:
        def test_values(self, samebits):
            weights = np.random.rand(1000, 100).astype("float32") * float(os.environ.get("SCALE", 1))
            odd = [np.array([True, False]), np.array([1j, np.inf]), np.float16(0.1), 2**70, [1, 2], np.array(["hunter2"])]
            samebits.baseline({"weights": weights, "token": os.environ["API_TOKEN"], "odd": odd})
            samebits.baseline(1.5)
"""


def test_baselines_are_written_only_when_asked_and_explain_a_mismatch(project, run):
    project.write(BASELINES, "test_it.py")
    project.environment["API_TOKEN"] = "hunter2"
    missing = run()
    assert "9 failed" in missing.stdout and not baselines(project)
    commands = re.findall(r"^This test .* Create it with: pytest (.*)", missing.stdout, re.MULTILINE)
    assert "9 passed" in run(*shlex.split(" ".join(commands))).stdout
    stored = baselines(project)
    assert len({path.name.lower() for path in stored}) == 10
    assert all(len(text) < 6000 and "hunter2" not in f"{path}{text}" for path, text in stored.items())
    assert run().returncode == 0

    changed = run(SCALE="1.5", API_TOKEN="other", OMP_NUM_THREADS="1").stdout
    rows = [line.split()[1:] for line in changed.splitlines()]
    assert any(row[:3] == ["weights,", "sampled", "0.5"] for row in rows)
    assert ["token", "other", "contents"] in rows
    assert "OMP_NUM_THREADS: none -> 1" in changed and "1 failed, 8 passed" in changed
    assert baselines(project) == stored

    assert run("--samebits-update", SCALE="1.5", OMP_NUM_THREADS="1").returncode == 0
    assert sum(text != stored[path] for path, text in baselines(project).items()) == 1


@pytest.mark.slow
def test_baselines_under_xdist(project, run):
    project.write(BASELINES, "test_it.py")
    assert run("-p", "xdist", "-n", "2", "--samebits-update", API_TOKEN="a").returncode == 0
    assert "1 failed, 8 passed" in run("-p", "xdist", "-n", "2", API_TOKEN="b").stdout


def test_bad_baselines_get_clear_errors(project, run):
    project.write(
        """
        import pytest

        @pytest.mark.parametrize("case", ["torn", "newer", "huge", "sample", "resaved"])
        def test_file(samebits, case):
            samebits.baseline([1.0, 2.0])

        @pytest.mark.parametrize("value", [None, float("nan"), [[0]] * 10_001], ids=["none", "nan", "many"])
        def test_value(samebits, value):
            with pytest.raises(samebits.SamebitsError):
                samebits.baseline(value)
        """,
        "test_it.py",
    )
    assert run("--samebits-update").returncode == 0
    for path, text in baselines(project).items():
        spoilt = {
            "torn": text[:40],
            "newer": json.dumps({"format": 99}),
            "huge": " " * (11 << 20),
            "sample": text.replace("1.0 2.0", "one two"),
            "resaved": "\ufeff" + text.replace("\n", "\r\n"),
        }
        path.write_bytes(spoilt[path.name.split("-")[1]].encode())
    printed = run().stdout
    assert "4 failed, 4 passed" in printed
    for reason in ("is not a baseline", "has format 99", "larger than 10 MB", "'one'", "--samebits-update"):
        assert reason in printed
    assert run("--samebits-update").returncode == run().returncode == 0


def test_it_seeds_before_the_other_fixtures(project, run):
    project.write(
        """
        import random, pytest

        @pytest.fixture
        def weight():
            return random.random()

        def test_it(weight, samebits):
            samebits.baseline(weight)
        """,
        "test_it.py",
    )

    assert run("--samebits-update").returncode == run().returncode == 0

"""`samebits spread` on small scripts: the metric, the files, and resuming."""

import json
import signal
import sys

import numpy as np
import pytest
from conftest import Project, wait_until

SCORE = """
    import os, random, samebits
    random.seed(42)
    score = random.gauss(75, 1) + float(os.environ.get("GAP", 0))
    samebits.mark("score", 0.0)
    samebits.mark("score", score)
    print(score)
"""


def spread(project, options, *more, command=("python", "main.py"), **variables):
    return project.report("spread", *options.split(), *more, "--", *command, **variables)


def values(report, side=0):
    return [run["value"] for run in report["samples"][side]["runs"]]


def test_seeds_are_those_of_run_and_paired_across_sides(project):
    project.write(SCORE)
    report = spread(project, "--metric score --seeds 3 --b GAP=0.25 --html page.html")

    assert values(report) == [float(project.run("--seed", seed)) for seed in "123"]
    assert (report["verdict"], report["exit_code"], report["launches"]) == ("differs", 1, 6)
    assert report["contrast"]["interval"] == pytest.approx([0.25, 0.25])
    assert report["samples"][0]["deviation"] == pytest.approx(np.std(values(report), ddof=1))
    assert (project.folder / "page.html").read_text().count("<circle") == 9


def test_a_tensor_inside_a_mark_is_a_metric(project):
    project.write(
        """
        import samebits, torch, toy
        x, y = toy.data()
        net = toy.train(toy.model(), [(x, y)])
        samebits.mark("test", {"loss": (net(x) - y).square().mean(), "rows": len(x)})
        """
    )
    report = spread(project, "--metric test.loss --seeds 2")

    assert report["exit_code"] == 0 and len(set(values(report))) == 2


@pytest.mark.parametrize(
    ("source", "options"),
    [
        ("samebits.mark('acc', n)", ["--metric", "acc"]),
        ("samebits.mark('acc', [1, numpy.float32(n)])", ["--metric", "acc"]),
        (r"print(f'acc 1\racc: \x1b[1m{n}%\x1b[0m\r\nacc is logged')", ["--pattern", "acc"]),
        ("print(f'acc=tensor({n}.0), loss=1', file=sys.stderr)", ["--pattern", "acc"]),
        ("print(f'1 % right, {n} % right')", ["--pattern", r"(\S+ %) right"]),
        ("Path('m.json').write_text(json.dumps({'test': {'acc': f'{n}%'}}), 'utf-16')", ["--file", "m.json", "--metric", "test.acc"]),
        ("Path('m.json').write_text(json.dumps([{'acc': 1}, {'acc': n}, {}]), 'utf-8-sig')", ["--file", "m.json", "--metric", "acc"]),
        ("""Path(f'm{n}.jsonl').write_bytes(b'{"acc": 1}\\r\\n{"acc": %d}\\r\\n{"lo' % n)""", ["--file", "m*.jsonl", "--metric", "acc"]),
        (r"Path('log').write_bytes(f'acc {n}\r\n'.encode('utf-16-le'))", ["--file", "log", "--pattern", r"acc (\d+)$"]),
    ],
)  # fmt: skip
def test_ways_to_give_the_metric(project, source, options):
    imports = "import json, random, sys, numpy, samebits; from pathlib import Path"
    project.write(f"{imports}\nn = random.randrange(2, 1000); Path('n').write_text(str(n))\n{source}")
    runs = spread(project, "--seeds 2", *options)["samples"][0]["runs"]

    assert [run["value"] for run in runs] == [
        int((project.folder / run["folder"] / "files/n").read_text()) for run in runs
    ]


def test_only_a_star_is_a_wildcard_in_the_name_of_the_file(tmp_path):
    project = Project(tmp_path / "run [1]")
    project.write("import random; print('acc', random.random(), file=open('log [a] 7.txt', 'w'))")

    assert spread(project, "--pattern acc --seeds 2", "--file", "log [a] *.txt")["exit_code"] == 0


@pytest.mark.parametrize("source", ["pass", "open('m.jsonl', 'a').write('{\"loss\": 1}')"])
def test_a_metric_that_an_earlier_run_left_is_not_taken(project, source):
    project.write(source)
    project.write('{"acc": 0.9}\n', "m.jsonl")
    report = spread(project, "--file m.jsonl --metric acc")

    assert (report["exit_code"], report["launches"]) == (2, 2)
    assert "did not write m.jsonl" in report["summary"] or "no 'acc', only loss" in report["summary"]


def test_failures_are_reported_and_left_out_and_nan_is_not_retried(project):
    project.write(
        """
        import json, os, random, sys, samebits
        seed = json.loads(os.environ["SAMEBITS_PLAN"])["seed"]
        if seed != 3:
            samebits.mark("score", float("nan") if seed == 2 else random.random())
        sys.exit(7 if seed == 1 else 0)
        """
    )
    report = spread(project, "--metric score --seeds 6")
    problems = [run["problem"] for run in report["samples"][0]["runs"]]

    assert problems[:4] == ["it failed with exit code 7", "it gave nan", "it marked no 'score'", None]
    assert report["samples"][0]["mean"] == pytest.approx(np.mean(values(report)[3:]))
    assert (report["exit_code"], report["complete"]) == (3, False)
    assert spread(project, "--metric score --seeds 6")["launches"] == 2


def test_each_seed_starts_from_the_users_files_and_its_own_are_kept(project):
    project.write(
        """
        import os, random
        assert open("best.txt").read() == "mine" and not os.path.exists("out")
        os.mkdir("out")
        score = random.random()
        for name in ("best.txt", "out/model.txt"):
            open(name, "w").write(str(score))
        print("score", score)
        """
    )
    project.write("mine", "best.txt")
    project.write("my log", "log.txt")
    before = project.files()
    command = ("sh", "-c", "python main.py > log.txt")
    reports = [
        spread(project, "--file log.txt --pattern score --seeds 2 --fresh", command=command) for _ in "12"
    ]
    runs = [run for report in reports for run in report["samples"][0]["runs"]]

    assert project.files() == before
    assert len({run["folder"] for run in runs}) == 4
    for run in runs:
        for name in ("best.txt", "out/model.txt"):
            assert float((project.folder / run["folder"] / "files" / name).read_text()) == run["value"]


def test_it_resumes_only_if_nothing_has_changed(project, tmp_path):
    outside = tmp_path / "config.txt"
    outside.write_text("1")
    project.write(f"import helper; open({str(outside)!r}).read(); open('last.pt', 'w')")
    project.write(SCORE, "helper.py")
    project.write("python main.py", "train.sh")

    def launches(options="", **variables):
        report = spread(
            project, f"--metric score --seeds 2 {options}", command=("sh", "train.sh"), **variables
        )
        return report["launches"]

    assert [launches(), launches(TERM_SESSION_ID="2"), launches("--seeds 3")] == [2, 0, 1]
    fewer = project.samebits("spread", "--metric", "score", "--seeds", "2", "sh", "train.sh")
    assert "resuming with 2 earlier runs" in fewer.stderr
    assert [launches(GAP="1"), launches("--set GAP=1"), launches("--b GAP=1")] == [2, 2, 0]
    for path in (outside, *(project.folder / name for name in ("helper.py", "train.sh", "last.pt"))):
        with path.open("a") as file:
            file.write("\n")
        assert launches() == 2, path


@pytest.mark.parametrize("event", ["interrupt", "edit"])
def test_an_interruption_keeps_the_finished_runs_and_an_edit_is_not_mixed_in(project, tmp_path, event):
    waiting, go = tmp_path / "waiting", tmp_path / "go"
    script = project.write(
        f"""
        import json, os, random, time, samebits
        open("model.txt", "w")
        if json.loads(os.environ["SAMEBITS_PLAN"])["seed"] == 2:
            os.system("touch {waiting}")
            while not os.path.exists("{go}"):
                time.sleep(0.02)
        samebits.mark("score", random.random())
        """
    )
    words = "spread", "--json", "-", "--metric", "score", "--seeds", "3", "python", "main.py"
    with project.start(sys.executable, "-m", "samebits", *words) as process:
        wait_until(waiting.exists)
        if event == "interrupt":
            process.send_signal(signal.SIGINT)
            process.wait()
        else:
            script.write_text(script.read_text() + "pass")
        go.touch()
        _, stderr = process.communicate()

    assert not (project.folder / "model.txt").exists()
    assert ("main.py changed while" in stderr) == (event == "edit")
    assert spread(project, "--metric score --seeds 3")["launches"] == {"interrupt": 2, "edit": 3}[event]


def test_results_from_two_machines_are_compared_and_hold_no_secret(project, tmp_path):
    other = Project(tmp_path / "other")
    for machine, gap in ((project, 0), (other, 2)):
        machine.write(SCORE)
        words = "--set", f"GAP={gap}", "--set", "DB=hunter2", "python", "main.py", "--login", "hunter2"
        options = "--metric", "score", "--seeds", "3", "--json", "runs.json"
        machine.output("samebits", "spread", *options, *words, API_TOKEN="hunter2")
    text = (other.folder / "runs.json").read_text()
    (project.folder / "theirs.json").write_text(text, encoding="utf-16")
    project.write(json.dumps(json.loads(text) | {"format": 99}), "newer.json")

    assert "hunter2" not in text and str(tmp_path) not in text
    for report in (
        project.report("diff", "runs.json", "theirs.json"),
        spread(project, "--metric score --seeds 4 --against theirs.json"),
    ):
        assert (report["exit_code"], report["contrast"]["difference"]) == (1, pytest.approx(2))
    assert "Upgrade samebits" in project.report("diff", "runs.json", "newer.json")["summary"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "name the metric"),
        ("--pattern (", "cannot read --pattern"),
        ("--metric score --against high", "takes a number"),
        ("--metric score --against 1 --b GAP=1", "either --against or two sides"),
        ("--metric score --a GAP=1 --b GAP=1", "sides are the same"),
        ("--metric scroe", "marked no 'scroe', only score"),
    ],
)
def test_mistakes_are_explained(project, options, message):
    project.write(SCORE)
    report = spread(project, options)

    assert report["exit_code"] == 2 and message in report["summary"]


def test_without_scipy_it_says_so_before_it_launches(project):
    source = "import sys; sys.modules['scipy'] = None; from samebits.cli import main; main()"
    done = project.call("python", "-c", source, "spread", "--metric", "score", "python", "main.py")

    assert done.returncode == 2 and "pip install scipy" in done.stderr and "Launch" not in done.stderr

"""Commands that misbehave, take long, or are started in unusual ways."""

import subprocess
import sys

import pytest
from conftest import Project, causes, running_in

UNSEEDED = "import random, samebits\nsamebits.mark('value', random.random())  # cause: unseeded-rng\n"
ENDLESS = """
    import itertools, torch, toy
    if __name__ == "__main__":
        net = toy.model()
        loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(*toy.data(100_000)), num_workers=1)
        toy.train(net, loader)
        net.eval()(toy.data()[0])
    """


def test_a_crash_is_reported_with_the_end_of_the_output(project):
    project.write("print('loading')\nraise ValueError('no such column')")
    done = project.samebits("check", "python", "main.py")

    assert done.returncode == 2
    assert "failed with exit code 1" in done.stdout
    assert "loading" in done.stdout and "ValueError: no such column" in done.stdout
    assert "samebits/probe" not in done.stdout


def test_a_hang_is_reported_and_leaves_no_process(project):
    project.write(
        """
        import subprocess, time
        subprocess.Popen(["sleep", "1000"], start_new_session=True)
        print("waiting for the lock")
        time.sleep(1000)
        """
    )
    report = project.check("--timeout", "1")

    assert (report["verdict"], report["exit_code"]) == ("inconclusive", 3)
    assert "seems to hang" in report["summary"] and "waiting for the lock" in report["output"]
    assert not running_in(project.folder)


def test_a_busy_loop_is_a_hang_too(project):
    project.write("while True: pass")

    assert "kept busy" in project.check("--timeout", "1")["summary"]


def test_a_daemon_that_the_command_leaves_is_ended(project):
    project.write("import os, samebits; samebits.mark('v', 1); os.system('setsid sleep 1000 &')")

    assert project.check()["verdict"] == "same"
    assert not running_in(project.folder)


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        (["python", "main.py"], "no outcome in common"),
        (["python", "-c", "import torch"], "trained no weights"),
        (["python", "-I", "main.py"], "started no Python that samebits could get into"),
        (["true"], "started no Python that samebits could get into"),
    ],
)
def test_nothing_observed_is_never_the_same(project, command, reason):
    project.write("print('hello')")
    report = project.check(command=command)

    assert (report["verdict"], report["exit_code"]) == ("inconclusive", 3)
    assert reason in report["summary"]


def test_nan_proves_nothing(project):
    project.write("import toy; toy.fit(scale=float('nan'))")
    report = project.check()

    assert report["verdict"] == "inconclusive" and "NaN" in report["summary"]


@pytest.mark.parametrize("verb", ["check", "run"])
def test_a_python_without_samebits_is_named_with_the_command_to_install_it(project, tmp_path, verb):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    project.write("import torch; print('training')")
    project.write("", "torch.py")
    done = project.samebits(verb, str(tmp_path / "bare/bin/python"), "main.py", PYTHONPATH="")

    assert done.returncode == 2 and "training" not in done.stdout
    assert f"{tmp_path}/bare/bin/python -m pip install" in done.stderr


def test_a_missing_program_is_named(project):
    project.write("")
    done = project.samebits("check", "main.py")

    assert done.returncode == 2 and "Did you mean `python main.py`?" in done.stderr


def test_a_long_job_is_cut_and_the_report_says_what_was_not_reached(project):
    project.write(ENDLESS)
    report = project.check("--time", "0.5")

    assert (report["verdict"], report["complete"]) == ("same", False)
    assert f"Same through step {report['steps'] - 1}" in report["summary"]
    assert "never reached a second epoch, evaluation or" in report["notes"][0]
    assert not running_in(project.folder)


def test_a_fault_in_a_job_that_is_cut_is_proven_and_cured(project):
    project.write(
        """
        import itertools, random, toy
        x, y = toy.data()
        toy.train(toy.model(), ((x * (random.random() if n > 4 else 1), y) for n in itertools.count()))
        """
    )
    report = project.check("--steps", "9")

    assert (report["first_difference"]["step"], report["steps"], report["complete"]) == (5, 9, False)
    assert report["causes"][0]["proven"] and report["repeat_command"]


def test_endless_inference_is_cut_between_calls(project):
    project.write("import toy\nnet = toy.model().eval()\nwhile True: net(toy.data()[0])")
    report = project.check("--time", "0.3")

    assert report["verdict"] == "same" and "model calls" in report["summary"]


def test_a_launch_stops_once_it_has_differed(project, tmp_path):
    project.write(
        f"""
        import os, time, samebits
        samebits.mark("value", time.time_ns())
        time.sleep(2)
        os.system("echo end >> {tmp_path / "ends"}")
        """
    )
    report = project.check()

    assert len((tmp_path / "ends").read_text().split()) < report["launches"]


@pytest.mark.parametrize(
    "command",
    [["python", "-m", "main"], ["sh", "-c", "python -c pass && cd . && python main.py"], ["./tool"]],
    ids=["module", "shell", "console script"],
)
def test_any_command_that_starts_python_works(project, command):
    project.write("import samebits\nsamebits.mark('order', list(set('abcdefg')))  # cause: hash-order\n")
    project.write(f"#!{sys.executable}\nimport main\n", "tool").chmod(0o755)

    assert causes(project.check(command=command)) == project.marked()


def test_spaces_chinese_text_bom_and_crlf(tmp_path):
    project = Project(tmp_path / "我的 项目")
    source = "import samebits\r\n词表 = list({'猫', '狗', '鸟'})  # 词\r\nsamebits.mark('词表', 词表)\r\n"
    (project.folder / "训练 脚本.py").write_bytes(source.encode("utf-8-sig"))
    done = project.samebits("check", "--html", "报告 1.html", "python", "训练 脚本.py")

    assert done.returncode == 1
    for shown in (done.stdout, (project.folder / "报告 1.html").read_text(encoding="utf-8")):
        assert "训练 脚本.py:2" in shown and "词表 = list(" in shown
    assert "samebits run -- python '训练 脚本.py'" in done.stdout


def test_the_sitecustomize_that_is_shadowed_still_runs(project):
    project.write("import builtins; builtins.greeting = 'hello'", "site/sitecustomize.py")
    project.write("import sys; print(greeting, [entry for entry in sys.path if 'boot' in entry])")

    assert project.run(PYTHONPATH="site") == "hello []\n"


def test_a_script_sees_itself_as_without_samebits(project):
    project.write(
        """
        "The docstring."
        import pickle, os, random, sys, numpy as np, samebits
        class Holder:
            lister, draw = os.listdir, random.random
        pickle.dumps([os.listdir, os.urandom, random.shuffle, np.random.rand, np.random.seed])
        assert Holder().draw() < 1 and "main.py" in Holder().lister(".")
        assert (__name__, __doc__, __spec__, sys.argv) == ("__main__", "The docstring.", None, ["main.py"])
        assert __file__ == os.path.abspath("main.py") and sys.path[0] == os.getcwd()
        samebits.mark("value", 1)
        """
    )

    assert project.output("python", "main.py") == ""
    assert project.check()["verdict"] == "same"


def test_a_script_that_cannot_run_twice_in_one_folder_is_still_diagnosed(project):
    project.write("import os; os.mkdir('out')\n" + UNSEEDED)
    report = project.check()

    assert causes(report) == project.marked()
    assert report["repeat_command"] is None and "fails when it runs over" in report["notes"][0]


def test_a_watched_iterator_keeps_its_methods(project):
    project.write(
        """
        import multiprocessing.pool, samebits
        with multiprocessing.pool.ThreadPool(1) as pool:
            samebits.mark("value", pool.imap_unordered(abs, [-1]).next(timeout=60))
        """
    )

    assert project.check()["verdict"] == "same"


def test_experiment_trackers_are_off(project):
    project.write("import os, samebits; assert os.environ['WANDB_MODE'] == 'disabled'; samebits.mark('v', 1)")

    assert project.check(WANDB_MODE="online")["verdict"] == "same"

"""Processes that are killed at random moments, and commands that meet in one folder."""

import json
import os
import random
import select
import signal
import time
from contextlib import suppress

import psutil
import pytest
from conftest import running_in, wait_until

from samebits.diagnosis.diff import diff

# It never stops changing files, so that any moment is a bad one.
CHURNING = """
    import itertools, os, random, shutil, signal, time, samebits
    signal.alarm(300)  # If a test fails.
    trail = os.open(os.environ["TRAIL"], os.O_WRONLY)
    is_endless = os.environ.get("ENDLESS", "no launch") in os.environ["SAMEBITS_PLAN"]
    for step in itertools.count() if is_endless else range(10):
        open("weights.txt", "w").write(f"step {step}")
        open("notes.txt", "a").write("more")
        shutil.rmtree("data", ignore_errors=True)
        os.makedirs(f"data/{step}")
        open("draft", "w").write("new")
        os.replace("draft", f"data/{step}/part")
        if step < 10:
            samebits.mark("weights", random.random() if os.environ.get("VARIES") and step == 9 else step)
        os.write(trail, b"%d\\n" % os.getpid())
        time.sleep(0.005)
    """


def seeds(count):
    return [*range(count), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(count, 10 * count))]


@pytest.fixture
def after_steps(project):
    """Sets up the churning script. Waits for some steps of any launch, and gives the last one's process."""
    for name in ("weights.txt", "notes.txt", "data/0/part", "data/other"):
        project.write(f"the user's {name}", name)
    project.write(CHURNING)
    os.mkfifo(path := project.folder.with_name("trail"))  # Writes to a file would be undone.
    project.environment["TRAIL"] = str(path)

    def wait(steps):
        for _ in range(steps):
            assert select.select([trail], [], [], 120)[0], "it never happened"
            pid = int(trail.readline())
        return pid

    with open(path, "r+b", buffering=0) as trail:
        yield wait


@pytest.mark.parametrize("seed", seeds(2))
def test_the_command_is_killed_at_a_random_moment_of_a_check(project, after_steps, seed):
    draw, launch, before = random.Random(seed), seed % 2, project.files()
    number = draw.choice([signal.SIGKILL, signal.SIGTERM])
    words = "samebits", "check", "--json", "-", "python", "main.py"
    with project.start(*words, ENDLESS=f"launch-{launch + 1}") as check:
        os.kill(after_steps(10 * launch + draw.randint(1, 10)), number)
        report = json.loads(check.communicate()[0])

    assert (report["verdict"], check.returncode) == ("inconclusive", 2)
    assert f"killed by signal {number:d} ({signal.strsignal(number)})" in report["summary"]
    assert project.files() == before and not running_in(project.folder)


@pytest.mark.parametrize("seed", seeds(2))
def test_the_command_is_killed_at_a_random_moment_of_run_and_record(project, after_steps, seed):
    draw, number = random.Random(seed), [signal.SIGKILL, signal.SIGTERM][seed % 2]
    last = None
    for words in (["run"], ["record", "-o", "killed"]):
        with project.start("samebits", *words, "python", "main.py", ENDLESS="root") as process:
            while after_steps(1) == last:  # The steps of the command before.
                pass
            os.kill(last := after_steps(draw.randint(1, 10)), number)
            process.communicate()
        assert process.returncode == 128 + number
    project.record("whole")

    for other in ("whole", "killed"):
        assert diff(project.folder / other, project.folder / "killed", None, None).verdict == "inconclusive"


@pytest.mark.parametrize("seed", seeds(6))
def test_samebits_is_killed_at_a_random_moment(project, after_steps, seed):
    """Within a launch, or after one while files are swapped. With its watchdog too, as `pkill` would."""
    draw, before = random.Random(seed), project.files()
    with project.start("samebits", "check", "python", "main.py", VARIES="yes") as check:
        doomed = [psutil.Process(check.pid)]
        after_steps(1)
        doomed += [child for child in doomed[0].children() if seed % 2 and is_watchdog(child)]
        after_steps(draw.choice([draw.randint(1, 30), 9, 19, 29]))
        time.sleep(draw.uniform(0, 0.15))
        for process in reversed(doomed):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        project.output("samebits", "run", "python", "-c", "pass")
        check.communicate()
    project.output("samebits", "run", "python", "-c", "pass")  # In case the watchdog had the folder.

    assert project.files() == before and not running_in(project.folder)


def is_watchdog(process):
    with suppress(psutil.Error):
        return "samebits.launch.watchdog" in process.cmdline()


def test_the_next_command_ends_a_launch_that_has_outlived_its_watchdog(project, after_steps):
    before = project.files()
    with project.start("samebits", "check", "python", "main.py", ENDLESS="root") as check:
        after_steps(1)
        next(filter(is_watchdog, psutil.Process(check.pid).children())).kill()
        check.kill()
        check.communicate()
    done = project.samebits("run", "python", "-c", "pass")

    assert not running_in(project.folder) and project.files() == before
    assert "restored your files" in done.stderr


@pytest.mark.parametrize(("limit", "goes_on"), [([], True), (["--steps", "99"], False)])
def test_a_killed_record_leaves_training_alone_unless_it_would_wait_to_be_cut(
    project, after_steps, limit, goes_on
):
    with project.start(
        "samebits", "record", "-o", "out", *limit, "python", "main.py", ENDLESS="root"
    ) as record:
        training = after_steps(1)
        record.kill()
        record.wait()
        if goes_on:
            after_steps(100)
            os.kill(training, signal.SIGKILL)
        record.communicate(timeout=120)

    assert diff(project.folder / "out", project.folder / "out", None, None).verdict == "inconclusive"


def test_ctrl_c_is_not_raised_inside_the_wait_for_a_launch(project):
    """There it would leave a lock of `Popen` held, and the next wait would hang."""
    project.write(
        """
        import os, signal, subprocess, sys
        from samebits.cli import main
        def interrupt(frame, event, function):
            if event == "c_return" and frame.f_code.co_name == "_wait" and function.__name__ == "acquire":
                sys.setprofile(None)
                signal.raise_signal(signal.SIGINT)
        sys.argv[1:] = "check", "sleep", "1000"
        sys.setprofile(interrupt)
        main()
        """
    )
    with project.start("python", "main.py") as check:
        try:
            check.communicate(timeout=120)
        finally:
            check.kill()

    assert check.returncode == 130 and not running_in(project.folder)


def test_of_checks_at_once_in_one_folder_one_goes_on_and_run_warns(project, after_steps):
    before = project.files()
    words = "samebits", "check", "python", "main.py"
    with project.start(*words, ENDLESS="root") as one, project.start(*words, ENDLESS="root") as other:
        wait_until(lambda: one.poll() or other.poll())
        refused, going = (one, other) if one.poll() else (other, one)
        launch = after_steps(1)
        beside = project.samebits("run", "python", "-c", "pass")
        assert psutil.pid_exists(launch)
        going.terminate()
        going.communicate()

        assert refused.returncode == 2 and "another samebits" in refused.communicate()[1]
    assert beside.returncode == 0 and "will undo what that writes" in beside.stderr
    assert project.files() == before


WORKERS = """
    import concurrent.futures, contextlib, multiprocessing, os, signal, samebits
    def work(dies_at):
        for step in range(3):
            if step == dies_at:
                os.kill(os.getpid(), signal.SIGKILL)
            samebits.mark("weights", step)
    if __name__ == "__main__":
        samebits.mark("set-up", 1)
        dies_at = int(os.environ["STEP"]) if os.environ["DOOMED"] in os.environ["SAMEBITS_PLAN"] else None
        context = multiprocessing.get_context("spawn")
        if os.environ["WORKER"] == "pool":
            with concurrent.futures.ProcessPoolExecutor(1, context) as pool:
                pool.submit(work, dies_at).exception()
        else:
            (child := context.Process(target=work, args=[dies_at])).start()
            child.join()
    """


@pytest.mark.parametrize(("worker", "step"), [("pool", "2"), ("process", "0"), ("process", "2")])
def test_a_worker_that_dies_unnoticed_is_not_the_same(project, worker, step):
    project.write(WORKERS)
    project.environment |= {"WORKER": worker, "STEP": step}
    report = project.check(DOOMED="launch-2")
    for name in ("alive", "lifeless"):
        project.record(name, DOOMED="lifeless")

    assert report["verdict"] == "inconclusive" and "may have died" in report["summary"]
    assert diff(project.folder / "alive", project.folder / "lifeless", None, None).verdict == "inconclusive"


def test_a_worker_that_dies_before_the_cut_is_not_taken_for_a_slow_one(project):
    project.write(
        """
        import os, samebits, toy
        if not os.fork():
            samebits.mark("first", 1)
            if os.environ["DOOMED"] in os.environ["SAMEBITS_PLAN"]:
                os.kill(os.getpid(), 9)
            samebits.mark("second", 2)
            os._exit(0)
        os.wait()
        toy.train(toy.model(), [toy.data()] * 9)
        """
    )
    checked = project.check("--steps", "2", DOOMED="launch-2")
    for name in ("alive", "lifeless"):
        project.record(name, "--steps", "2", DOOMED="lifeless")

    for report in (checked, project.report("diff", "alive", "lifeless")):
        assert report["verdict"] == "inconclusive" and "may have died" in report["summary"]


def test_a_loader_worker_that_dies_is_reported(project):
    project.write(
        """
        import os, signal, torch, toy
        class Rows(torch.utils.data.TensorDataset):
            def __getitem__(self, index):
                if index == 20:
                    os.kill(os.getpid(), signal.SIGKILL)
                return super().__getitem__(index)
        open("log", "w").close()
        toy.train(toy.model(), torch.utils.data.DataLoader(Rows(*toy.data()), 4, num_workers=1, multiprocessing_context="fork"))
        """
    )
    before = project.files()
    report = project.check()

    assert (report["verdict"], report["exit_code"]) == ("inconclusive", 2)
    assert "DataLoader worker" in report["output"]
    assert project.files() == before and not running_in(project.folder)


def test_a_cure_under_which_a_worker_died_is_not_offered(project):
    project.write(
        """
        import json, os, random, samebits
        plan = json.loads(os.environ["SAMEBITS_PLAN"])
        samebits.mark("draw", random.random())
        open("left", "w").close()
        if not os.fork():
            samebits.mark("first", 1)
            if plan["seed"] is not None and plan["leftovers"]:
                os.kill(os.getpid(), 9)
            samebits.mark("second", 2)
            os._exit(0)
        os.wait()
        """
    )
    report = project.check()

    assert (report["causes"][0]["kind"], report["repeat_command"]) == ("unseeded-rng", None)

"""Written files and printed numbers are outcomes, and ordinary logs raise no false alarm."""

import sys

import pytest
from conftest import causes

PRELUDE = "import csv, json, logging, os, pickle, random, sys, time, uuid, numpy as np\n"


def write_script(project, source):
    project.write(" " * 8 + PRELUDE + source.lstrip("\n"))


# The script, and what the report names as differing.
DIFFERING = {
    "printed number beside a timing": (
        """
        start = time.time()
        accuracy = np.random.rand()  # cause: unseeded-rng
        print(f"accuracy {accuracy:.6f} in {time.time() - start:.9f} s")
        """,
        "field 'accuracy' of printed line 'accuracy # in #'",
    ),
    "logged number that the clock seeds": (
        """
        def create_generator(number):
            return np.random.default_rng(number)
        start = time.time()
        generator = create_generator(time.time_ns())  # cause: clock
        logging.warning("score %f, %f", generator.random(), time.time() - start)
        """,
        "field 'warning root score'",
    ),
    "simulated time": (
        """
        start = time.time()
        waits = np.random.default_rng().exponential(size=9)  # cause: entropy
        print(f"elapsed {waits.sum():.6f} s")
        print(f"took {time.time() - start:.9f} s")
        """,
        "field 'elapsed'",
    ),
    "generated text": (
        """
        words = random.choices(["cat", "dog", "sat", "ran"], k=20)  # cause: unseeded-rng
        print(*words)
        """,
        "printed line",
    ),
    "CSV column beside a timing": (
        """
        start = time.time()
        with open("results.csv", "w") as file:
            loss = random.random()  # cause: unseeded-rng
            csv.writer(file).writerows([["seconds", "loss"], [time.time() - start, loss]])
        """,
        "field 'loss' of file results.csv",
    ),
    "object array from a thread": (
        """
        import threading
        rows = np.array([{"score": random.random()}], dtype=object)  # cause: unseeded-rng
        thread = threading.Thread(target=np.save, args=("rows.npy", rows))
        thread.start()
        thread.join()
        """,
        "of file rows.npy",
    ),
    "which files exist": (
        """
        for epoch in range(30):
            if random.random() > 0.5:  # cause: unseeded-rng
                open(f"best_{epoch}.txt", "w").close()
        """,
        "file best_",
    ),
    "files that a time budget decides": (
        """
        deadline = time.time() + 0.05
        for index in range(10**9):
            if time.time() > deadline:  # cause: clock
                break
        open(f"iteration_{index}.txt", "w").close()
        """,
        "file iteration_",
    ),
    "file that another program writes": (
        """
        score = random.random()  # cause: unseeded-rng
        os.system(f"echo {score} > score.txt")
        """,
        "of file score.txt",
    ),
    "output of another program": (
        """
        score = random.random()  # cause: unseeded-rng
        print("before", 1)
        os.system(f"echo score {score}")
        """,
        "field 'score' of printed line",
    ),
    "count that an earlier run's file steers": (
        """
        start = time.time()
        total = int(open("total.txt").read()) if os.path.exists("total.txt") else 0  # cause: leftover-state
        open("total.txt", "w").write(str(total + 1))
        print("total", total, time.time() - start)
        """,
        "total",
    ),
}


@pytest.mark.parametrize(("source", "expected_outcome"), DIFFERING.values(), ids=DIFFERING)
def test_differing_result_is_found_with_its_cause(project, source, expected_outcome):
    write_script(project, source)
    report = project.check()
    assert (report["verdict"], report["exit_code"]) == ("differs", 1)
    assert expected_outcome in report["first_difference"]["outcome"]
    assert causes(report) == project.marked()
    assert all(cause["proven"] for cause in report["causes"])


REPEATABLE = {
    "logging, progress bars and a run directory": """
        from tqdm import tqdm
        run_name = f"{random.choice('abcdefgh')}{random.choice('stuvwxyz')}-{random.randrange(999)}"
        directory = f"runs/{time.strftime('%Y%m%d-%H%M%S')}-{run_name}-{uuid.uuid4().hex[:6]}"
        os.makedirs(directory)
        handlers = [logging.StreamHandler(), logging.FileHandler("train.log")]
        logging.basicConfig(level="INFO", format="%(asctime)s %(process)d %(message)s", handlers=handlers)
        logging.info("writing to %s", directory)
        for step in tqdm(range(5), mininterval=0):
            start = time.perf_counter()
            logging.info("step %d loss %f, %f samples/s", step, 1 / (step + 1), 8 / (time.perf_counter() - start))
        json.dump({"loss": 0.2, "at": time.time(), "output": directory}, open(f"{directory}/metrics.json", "w"))
        """,
    "timings and memory readings with no name": """
        import resource, timeit
        start = time.perf_counter()
        for step in range(3):
            print(step, 0.5, time.perf_counter() - start, timeit.timeit(list, number=9))
        print(resource.getrusage(resource.RUSAGE_SELF).ru_utime)
        """,
    "a meter that hides its timer, and a throttled heartbeat": """
        class Meter(list):
            def __str__(self):
                return f"{self[-1]:.9f}"
        batch, last = Meter(), time.time()
        def report(step, meter):
            print(f"step {step} Batch {meter} Loss 0.5")
        for step in range(9):
            start = time.perf_counter()
            batch.append(time.perf_counter() - start)
            report(step, batch)
            if time.time() - last > 60:
                print("alive")
                last = time.time()
        """,
    "history that each run appends to": """
        history = json.load(open("history.json")) if os.path.exists("history.json") else []
        json.dump([*history, {"loss": 0.5}], open("history.json", "w"))
        is_new = not os.path.exists("results.csv")
        open("results.csv", "a").write("loss,accuracy\\n" * is_new + "0.5,0.9\\n")
        os.system("echo loss 0.5 >> shell.log")
        """,
    "native writers in a directory that a uuid names": """
        import polars
        run_id, start = uuid.uuid4().hex[:12], time.monotonic()
        os.mkdir(run_id)
        polars.DataFrame({"loss": [0.5], "duration": [time.monotonic() - start]}).write_csv(f"{run_id}/a.csv")
        """,
    "joblib's cache, which stores durations": """
        import joblib
        print("mean", joblib.Memory("cache").cache(np.arange)(9).mean())
        """,
    "numbered run directories and archives": """
        import gzip, itertools
        directory = next(name for n in itertools.count() if not os.path.exists(name := f"exp{n}"))
        os.mkdir(directory)
        with gzip.GzipFile(f"{directory}/rows.csv.gz", "w", mtime=time.time_ns() % 99999) as file:
            file.write(b"a,b\\n1,2\\n")
        pickle.dump({"tags": set("abcdefgh"), "rng": np.random.get_state()}, open(f"{directory}/state.pkl", "wb"))
        """,
    "workers that print in any order": """
        from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
        logging.basicConfig(format="%(relativeCreated)6d %(processName)s[%(thread)d] %(message)s")
        def work(fold):
            logging.warning("fold %d", fold)
            time.sleep(os.urandom(1)[0] / 20_000)
            print("fold", fold, "accuracy", fold / 10)
        if __name__ == "__main__":
            for executor in (ThreadPoolExecutor(3), ProcessPoolExecutor(2)):
                with executor:
                    list(executor.map(work, range(9)))
        """,
    "preview of random rows": """
        data = np.arange(1000)
        rows = data[np.random.choice(1000, 3)]
        print("sample rows", rows.tolist())
        print("mean", data.mean())
        """,
}


@pytest.mark.parametrize("source", REPEATABLE.values(), ids=REPEATABLE)
def test_noise_is_the_same_within_three_launches(project, source):
    write_script(project, source)
    report = project.check()
    assert (report["verdict"], report["exit_code"]) == ("same", 0)
    assert report["launches"] <= 3


def test_lightning_and_tensorboard_defaults_are_the_same_within_three_launches(project):
    project.write(
        """
        import lightning, torch, toy
        class Model(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.net = toy.model()
            def training_step(self, batch, index):
                self.log("loss", loss := self.net(batch).square().mean(), prog_bar=True)
                return loss
            def configure_optimizers(self):
                return torch.optim.Adam(self.parameters())
        loader = torch.utils.data.DataLoader(toy.data()[0], batch_size=8)
        lightning.Trainer(max_epochs=2, log_every_n_steps=1).fit(Model(), loader)
        """
    )
    report = project.check()
    assert report["verdict"] == "same" and report["launches"] <= 3


def test_a_shell_wrapper_may_print_its_date_process_id_and_times(project):
    project.write("print('loss', 0.5)")
    report = project.check(command=("bash", "-c", "echo job $$ $(date) | tee job.log; time python main.py"))
    assert report["verdict"] == "same" and report["launches"] <= 3


def test_a_rounded_value_after_an_unseeded_draw_gets_more_launches(project):
    write_script(project, "        print('accuracy', int(np.random.rand(99).mean() > 0))")
    report = project.check()
    assert (report["verdict"], report["launches"]) == ("same", 5)


def test_messages_alone_are_no_evidence(project):
    project.write("print('done')")
    assert project.check()["exit_code"] == 3


def test_a_native_timer_with_an_ambiguous_name_is_undecided(project):
    project.write("import os; print('loss', 1); os.system('echo latency $(date +%N)')")
    report = project.check()
    assert report["verdict"] == "inconclusive" and "--ignore-pattern latency" in " ".join(report["notes"])
    assert project.check("--ignore-pattern", "latency")["verdict"] == "same"


def test_an_unreadable_file_that_differs_is_never_the_same(project):
    project.write("import os; print('loss', 1); open('model.npy', 'wb').write(b'\\x93NUMPY' + os.urandom(9))")
    report = project.check()
    assert report["verdict"] == "inconclusive" and "model.npy" in report["summary"]


EXCLUDED_SOURCE = """
        print("loss", 0.5)
        print("lucky number", random.random())
        print("jitter", random.random())
        os.makedirs("debug", exist_ok=True)
        np.save("debug/noise.npy", [random.random()])
        json.dump({"loss": 0.5, "jitter": random.random()}, open("metrics.json", "w"))
        """


def test_exclusions_come_from_options_and_from_pyproject(project):
    write_script(project, EXCLUDED_SOURCE)
    project.write("[tool.samebits]\nignore-pattern = 'jitter'\nignore-line = ['main.py:6']", "pyproject.toml")
    options = "--ignore-line", "main.py:3", "--ignore-file", "debug/"
    assert project.check(*options)["verdict"] == "same"
    assert project.check(*options[2:])["first_difference"]["line"] == 3


@pytest.mark.parametrize(
    ("option", "value"),
    [("--ignore-pattern", "("), ("--ignore-pattern", ""), ("--ignore-line", "absent.py:1")],
)
def test_a_bad_exclusion_is_an_error_that_names_its_option(project, option, value):
    project.write("print(1)")
    done = project.samebits("check", option, value, "python", "main.py")
    assert done.returncode == 2 and option in done.stderr


def test_compare_sees_printed_results_but_not_echoed_settings_or_timings(project):
    write_script(
        project,
        """
        start, backend = time.perf_counter(), os.environ["BACKEND"]
        print(f"{backend} backend, workers: {os.environ['WORKERS']}, queue time {time.perf_counter() - start}")
        print(f"{backend} score", 0.5 + (backend == "wrong"))
        """,
    )
    sides = "--a BACKEND=eager --a WORKERS=1 --b WORKERS=2 --b BACKEND="
    assert project.compare(sides + "onnx")["verdict"] == "same"
    report = project.compare(sides + "wrong")
    assert report["verdict"] == "differs" and "score" in report["first_difference"]["outcome"]


def test_diff_sees_recorded_files_and_output_and_no_text_is_stored(project):
    write_script(
        project,
        """
        start = time.perf_counter()
        print("patient Alice Example")
        print(f"accuracy {os.environ['ACCURACY']} in {time.perf_counter() - start} s")
        json.dump({"loss": float(os.environ["LOSS"]), "note": "confidential"}, open("metrics.json", "w"))
        """,
    )
    for name, accuracy, loss in (("a", 0.5, 1), ("b", 0.5, 1), ("c", 0.75, 1), ("d", 0.5, 1.00001)):
        assert "Alice" in project.record(name, ACCURACY=str(accuracy), LOSS=str(loss))
    assert project.report("diff", "a", "b")["verdict"] == "same"
    assert "field 'accuracy'" in project.report("diff", "a", "c")["summary"]
    assert "field 'loss' of file metrics.json" in project.report("diff", "a", "d")["summary"]
    assert [project.report("diff", "a", x, "--rtol", "1e-3")["verdict"] for x in "cd"] == ["differs", "same"]
    assert project.report("diff", "a", "d", "--ignore-file", "*.json")["verdict"] == "same"
    stored = b"".join(path.read_bytes() for path in (project.folder / "a").iterdir())
    assert b"Alice" not in stored and b"confidential" not in stored


@pytest.mark.parametrize(
    "stage", ["PYTHONPATH=. python stage.py", "python -I stage.py", f"env -i {sys.executable} stage.py"]
)
def test_an_unobserved_python_is_inconclusive(project, stage):
    project.write("print('loss', 0.5)")
    project.write("import time; time.sleep(1)", "stage.py")
    command = "sh", "-c", f"python main.py; {stage}; true"
    report = project.check(command=command)
    assert report["exit_code"] == 3 and "stage.py` ran unobserved" in report["summary"]
    if "-I" in stage:
        for name in "ab":
            project.record(name, command=command)
        assert project.report("diff", "a", "b")["exit_code"] == 3

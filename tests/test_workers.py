"""Generators in compiled code and in workers, under `check` and `run`."""

import pytest
from conftest import causes

# Each value is a part of the suggested fix, and the script.
CASES = {
    "numba": (
        "inside a @numba.njit function",
        """
        import numba, numpy as np, samebits
        np.random.seed(0)
        @numba.njit
        def draw_number():
            return np.random.random()
        samebits.mark("value", draw_number())  # cause: unseeded-rng
        """,
    ),
    "joblib tasks": (
        "at the start of the task call numpy.random.seed(N)",
        """
        import time, joblib, numpy as np, samebits
        np.random.seed(0)
        def draw_number(index):
            time.sleep(0.002)
            return np.random.random()  # cause: unseeded-rng
        samebits.mark("values", joblib.Parallel(2)(joblib.delayed(draw_number)(n) for n in range(40)))
        """,
    ),
    "library function as a task": (
        "pass each task a seed",
        """
        import samebits
        from concurrent.futures import ProcessPoolExecutor
        if __name__ == "__main__":
            with ProcessPoolExecutor(2) as pool:
                values = list(pool.map(eval, ["__import__('random').random()"] * 30))  # cause: unseeded-rng
            samebits.mark("values", values)
        """,
    ),
    "opencv in a thread pool": (
        "cv2.setRNGSeed(seed) in the task",
        """
        import time, cv2, numpy as np, samebits
        from concurrent.futures import ThreadPoolExecutor
        cv2.setRNGSeed(0)
        def draw_noise(index):
            time.sleep(0.002)
            return cv2.randn(np.zeros(4), 0, 1)  # cause: unseeded-rng
        with ThreadPoolExecutor(3) as pool:
            samebits.mark("noise", list(pool.map(draw_noise, range(30))))
        """,
    ),
    "workers of a PyDataset": (
        "set workers=1",
        """
        import os, time
        os.environ["KERAS_BACKEND"] = "jax"
        import keras, numpy as np
        keras.utils.set_random_seed(0)
        class Batches(keras.utils.PyDataset):
            generator = np.random.default_rng(0)
            def __len__(self):
                return 12
            def __getitem__(self, index):
                time.sleep(0.002)
                inputs = self.generator.normal(size=(4, 2))  # cause: concurrency
                return inputs, inputs[:, :1]
        model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
        model.compile("sgd", "mse")
        model.fit(Batches(workers=3), epochs=2, verbose=0)
        """,
    ),
}


@pytest.mark.parametrize(("expected_fix", "source"), CASES.values(), ids=CASES)
def test_check_proves_the_cause_and_run_removes_it(project, expected_fix, source):
    project.write(source)
    report = project.check()

    assert causes(report) == project.marked()
    (cause,) = report["causes"]
    assert cause["proven"] and expected_fix in cause["fix"]
    assert report["repeat_command"]


def test_opencv_and_tasks_that_seed_themselves_are_no_cause(project):
    project.write("""
        import cv2, joblib, numpy as np, samebits
        def draw_numbers(seed):
            np.random.seed(seed)
            cv2.setRNGSeed(seed)
            return cv2.randu(np.zeros(2), 0, 1) + np.random.random()
        samebits.mark("main", cv2.randu(np.zeros(2), 0, 1))
        samebits.mark("tasks", joblib.Parallel(2)(joblib.delayed(draw_numbers)(n) for n in range(8)))
        """)

    assert project.check()["verdict"] == "same"


def test_run_gives_each_task_distinct_numbers_for_any_worker_count(project):
    project.write("""
        import multiprocessing, os, random, numba, numpy as np
        draw_compiled = numba.njit(lambda: (np.random.random(), random.random()))
        def draw_numbers(index):
            return random.random(), np.random.random(), np.random.default_rng().random(), *draw_compiled()
        draw_compiled()
        with multiprocessing.get_context("fork").Pool(int(os.environ["WORKER_COUNT"])) as pool:
            rows = [*pool.imap(draw_numbers, range(9)), pool.apply(draw_numbers, (9,))]
        print(*(value for row in rows for value in row))
        """)
    values = project.run(WORKER_COUNT="2").split()

    assert len(set(values)) == 50
    assert project.run(WORKER_COUNT="3").split() == values


def test_run_seeds_parallel_loops_and_keeps_compiled_seeds_and_urandom(project):
    project.write("""
        import os, numba, numpy as np
        @numba.njit(parallel=True)
        def draw_numbers():
            values = np.zeros(8)
            for index in numba.prange(8):
                values[index] = np.random.random()
            return values
        print(len(set(values := draw_numbers())), *values)
        print(numba.njit(lambda: (np.random.seed(1), np.random.random())[1])() == np.random.RandomState(1).rand())
        print(os.urandom(2496)[:16].hex())
        """)
    first, second = (project.run(NUMBA_NUM_THREADS="2").splitlines() for _ in range(2))

    assert first[0] == second[0] and first[0].startswith("8 ")
    assert first[1] == "True"
    assert first[2] != second[2]

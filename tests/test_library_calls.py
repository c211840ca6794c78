"""Causes inside libraries. Each script marks the lines that `check` must name with `# cause: KIND`."""

import threading

import numpy as np
import pandas as pd
import polars as pl
import pytest
from conftest import causes
from hypothesis import given
from hypothesis import strategies as st

from samebits.probe.sources.value_digests import ValueDigester

# Its randomness comes from a device file, which no knob covers.
LIBRARY_SOURCE = """
    import ctypes, sys, threading, time
    def _read_noise():
        with open("/dev/urandom", "rb") as device:
            return int.from_bytes(device.read(6), "little")
    def add_noise(value):
        return value + _read_noise()
    def draw_noise(ignored_seed):
        return _read_noise()
    def get_uptime():
        return time.monotonic()
    def evaluate_name(name):
        return sys._getframe(1).f_locals[name]
    def list_unique(words):
        return list(set(words))
    def apply_function(function):
        return function()
    def create_model():
        class Model:
            pass
        model = Model()
        model.weight = _read_noise()
        return model
    class Index:
        def __init__(self):
            self.pointer, self.total = ctypes.c_void_p(), 0
        def add(self, value):
            self.total += value
        def search(self):
            return self.total
    def run_in_thread(function):
        thread = threading.Thread(target=function)
        thread.start()
        thread.join()
    def draw_in_thread():
        import random
        values = []
        run_in_thread(lambda: values.append(random.random()))
        return values
    def draw_in_generated_module():
        import runpy, tempfile
        with tempfile.NamedTemporaryFile("w", suffix=".py") as file:
            file.write("import random; value = random.random()")
            file.flush()
            return runpy.run_path(file.name)["value"]
    if __name__ == "__main__":
        print(draw_in_thread())
    """

# Each value is whether the cause is proven, a part of its explanation, and the script.
CASES = {
    "order of groups": (
        True,
        "polars.GroupBy.agg returned the same items for equal arguments. Only their order differs.",
        """
        import polars as pl, samebits
        orders = pl.DataFrame({"key": [f"k{n % 50}" for n in range(200)], "amount": range(200)})
        totals = (
            orders.group_by("key")
            .agg(pl.col("amount").sum())  # cause: library-call
            .head(10)
        )
        samebits.mark("totals", totals["amount"].to_numpy())
        """,
    ),
    "lazy query": (
        True,
        "Only their order differs.",
        """
        import polars as pl, samebits
        orders = pl.LazyFrame({"key": [f"k{n % 50}" for n in range(200)], "amount": range(200)})
        totals = orders.group_by("key").agg(pl.col("amount").sum()).collect()  # cause: library-call
        samebits.mark("totals", totals["amount"].to_numpy())
        """,
    ),
    "iteration over groups": (
        True,
        "Iterating over polars.GroupBy returned the same items",
        """
        import polars as pl, samebits
        orders = pl.DataFrame({"key": [f"k{n % 20}" for n in range(60)], "amount": range(60)})
        totals = []
        for key, group in orders.group_by("key"):  # cause: library-call
            totals.append(group["amount"].sum())
        samebits.mark("totals", totals)
        """,
    ),
    "trainer that mutates its tokenizer and consumes a generator": (
        True,
        "modified its receiver",
        """
        import samebits
        from tokenizers import Tokenizer, models, pre_tokenizers, trainers
        words = [a + b + c for a in "abcdefg" for b in "hijklmn" for c in "opqrstu"]
        tokenizer = Tokenizer(models.WordPiece(unk_token="?"))
        tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
        trainer = trainers.WordPieceTrainer(vocab_size=80, special_tokens=["?"], show_progress=False)
        tokenizer.train_from_iterator((word for word in words), trainer)  # cause: library-call
        samebits.mark("ids", tokenizer.encode(" ".join(words)).ids)
        """,
    ),
    "two calls, beside a timer, a thread and a call that reads its caller's frame": (
        True,
        "library.add_noise returned different values for equal arguments.",
        """
        import library, samebits, threading
        threading.Thread(target=print).start()
        uptime = library.get_uptime()
        def compute(offset):
            value = library.add_noise(library.evaluate_name("offset"))  # cause: library-call
            return value + library.add_noise(2)  # cause: library-call
        samebits.mark("value", compute(1))
        """,
    ),
    "result that cannot be pickled": (
        False,
        "cannot be replayed",
        """
        import library, samebits
        model = library.create_model()  # cause: library-call
        samebits.mark("weight", model.weight)
        """,
    ),
    "difference that only passes through an opaque object": (
        False,
        "first shows here",
        """
        import library, samebits
        uptime, index = library.get_uptime(), library.Index()
        with open("/dev/urandom", "rb") as device:
            index.add(int.from_bytes(device.read(6), "little"))
        total = index.search()
        samebits.mark("total", total)  # cause: unknown
        """,
    ),
    "callback of the user's": (
        False,
        "may also lie in your code",
        """
        import library, samebits
        noise = library.apply_function(lambda: open("/dev/urandom", "rb").read(6))  # cause: library-call
        samebits.mark("noise", noise)
        """,
    ),
    "set that a library builds": (
        True,
        "library.list_unique returned the same items under another hash seed.",
        """
        import library, samebits
        unused = library.list_unique("unused words in another order".split())
        columns = library.list_unique(list("abcdefghijkl"))  # cause: hash-order
        indices = [ord(column) for column in columns]
        samebits.mark("indices", indices)
        """,
    ),
    "draw in a library's thread": (
        True,
        "global generator",
        """
        import library, samebits
        values = library.draw_in_thread()  # cause: unseeded-rng
        samebits.mark("values", values)
        """,
    ),
    "draw in an installed program that the script starts": (
        True,
        "global generator",
        """
        import library, samebits, subprocess
        output = subprocess.check_output([sys.executable, library.__file__])  # cause: unseeded-rng
        samebits.mark("output", output)
        """,
    ),
    "draw in a generated module": (
        True,
        "global generator",
        """
        import library, samebits
        value = library.draw_in_generated_module()  # cause: unseeded-rng
        samebits.mark("value", value)
        """,
    ),
}


@pytest.mark.parametrize(("is_proven", "expected_text", "source"), CASES.values(), ids=CASES)
def test_check_names_the_users_call(project, is_proven, expected_text, source):
    library_directory = project.write(LIBRARY_SOURCE, "site-packages/library.py").parent
    project.write(
        f"import sys; sys.path.append({str(library_directory)!r})\n" + project.write(source).read_text()
    )
    report = project.check()

    assert causes(report) == project.marked()
    for cause in report["causes"]:
        assert cause["proven"] == is_proven
        assert expected_text in " ".join(cause["explanation"])


def test_call_that_only_feeds_another_cause_is_not_proven(project):
    library_directory = project.write(LIBRARY_SOURCE, "site-packages/library.py").parent
    project.write(f"""
        import sys; sys.path.append({str(library_directory)!r})
        import library, samebits
        seed = library.add_noise(0)
        samebits.mark("value", library.draw_noise(seed))
        """)

    assert [(cause["line"], cause["proven"]) for cause in project.check()["causes"]] == [
        (4, True),
        (3, False),
    ]


def create_digester():
    return ValueDigester(lambda definition: False)


@pytest.mark.parametrize("frame_type", [pl.DataFrame, pd.DataFrame])
@given(rows=st.permutations([("a", 1), ("b", 2), ("c", 3), ("d", 2**60 + 1)]))
def test_only_the_unordered_digest_ignores_the_row_order(frame_type, rows):
    def create_frame(rows):
        return frame_type({"key": [row[0] for row in rows], "value": [row[1] for row in rows]})

    frame, sorted_frame = create_frame(rows), create_frame(sorted(rows))
    changed_frame = create_frame([(key, value & ~1) for key, value in rows])

    assert (create_digester().digest(frame) == create_digester().digest(sorted_frame)) == (
        rows == sorted(rows)
    )
    assert create_digester().digest_unordered(frame) == create_digester().digest_unordered(sorted_frame)
    assert create_digester().digest_unordered(frame) != create_digester().digest_unordered(changed_frame)


def test_digest_neither_advances_an_iterator_nor_runs_a_lazy_query():
    evaluated_batches, iterator = [], iter([1, 2, 3])
    query = pl.LazyFrame({"value": [1]}).map_batches(lambda batch: evaluated_batches.append(batch) or batch)
    digester = create_digester()
    digester.digest([iterator, query])

    assert iterator in digester.opaque_objects
    assert (list(iterator), evaluated_batches) == ([1, 2, 3], [])


def test_digest_ignores_the_counters_of_an_object_that_holds_a_handle():
    class ProgressBar:
        def __init__(self, start_time):
            self.start_time, self.lock = start_time, threading.Lock()

    assert create_digester().digest(ProgressBar(1.0)) == create_digester().digest(ProgressBar(2.0))


def test_digest_terminates_on_cycles_and_samples_huge_arrays():
    cycle = [np.broadcast_to(np.float32(1), (1 << 36,))]
    cycle.append(cycle)
    digester = create_digester()

    assert digester.digest(cycle) != create_digester().digest([])
    assert not digester.opaque_objects

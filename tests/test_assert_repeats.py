"""`samebits.assert_repeats`. It stays in a process for good, so each group of cases gets one of its own."""

import json
import textwrap

from conftest import causes

PRELUDE = """
import json, samebits
from samebits.report.encoding import as_json

found = {}

def case(*args, **kwargs):
    def check(function):
        try:
            report, message = samebits.assert_repeats(function, *args, **kwargs), None
        except AssertionError as failure:
            report, message = failure.report, str(failure)
        found[function.__name__] = json.loads(as_json(report)) | {"message": message}
    return check
"""


def outcomes(project, source):
    """A case's name starts with its verdict, and only `same` may pass."""
    project.write(PRELUDE + textwrap.dedent(source) + "\njson.dump(found, open('found.json', 'w'))")
    project.output("python", "main.py")
    found = json.loads((project.folder / "found.json").read_text())
    for name, report in found.items():
        assert name.startswith(report["verdict"]), report["message"]
        assert (report["message"] is None) == name.startswith("same")
    named = {cause for report in found.values() for cause in causes(report) if cause[1]}
    assert named == project.marked()
    return found


def gaps(report):
    return {gap["name"]: gap for gap in report["gaps"]}


def test_what_reaches_the_result_is_named_at_its_line(project):
    found = outcomes(
        project,
        """
        import collections, datetime, multiprocessing, os, random, subprocess, sys, time, types, uuid
        from os import urandom
        from time import time as now
        import numpy as np

        samebits.seed(5)  # It seeds every new generator, and must not do so within the calls.
        before = random.getstate(), np.random.get_state()[1].tolist(), dict(os.environ), time.time, now, urandom

        @case()
        def same_given_the_seed():
            started, name = time.time(), uuid.uuid4()
            return {"a": [np.random.rand(3), random.random()], "b": np.random.default_rng(1).random(), "c": "text"}

        @case(runs=3)
        def same_seeded_state():
            return np.random.RandomState(1).rand(2)

        @case(np.zeros(3), rng=np.random.default_rng())
        def same_with_copied_arguments(array, rng):
            array += rng.random(3)

        @case()
        def same_marked():
            samebits.mark("x", 1.5)

        @case()
        def same_partly_nan():
            return np.array([np.nan] * 9 + [1.0])

        @case(global_seed=None)
        def same_seeding_itself():
            np.random.seed(0)
            return np.random.rand()

        @case(global_seed=None)
        def differs_unseeded():
            return np.random.rand()

        @case()
        def differs_entropy():
            started = time.time()
            rng = np.random.default_rng()  # cause: entropy
            return {"fixed": np.ones(2), "out": [{"<noise>": rng.random(100)}]}

        @case()
        def differs_two_causes():
            a = urandom(8)  # cause: entropy
            b = random.Random().random()  # cause: entropy
            return a, b

        @case()
        def differs_clock():
            random.seed(int(now()))  # cause: clock
            return random.random()

        @case()
        def differs_date():
            return np.random.default_rng(datetime.datetime.now().year).random()  # cause: clock

        shared = np.random.default_rng(0)

        @case()
        def differs_leftover():
            size = 3
            return shared.random(size)  # cause: leftover-state

        @case()
        def differs_deep_in_an_object():
            values = collections.deque([*range(100), uuid.uuid4().int])  # cause: entropy
            return types.SimpleNamespace(inner=types.SimpleNamespace(values=values))

        cache = {}

        @case()
        def differs_only_at_first():
            if not cache:
                cache["table"] = np.random.rand(3)
            return np.random.rand()

        def enclosing():
            from time import time as local_time

            @case()
            def differs_clock_in_a_closure():
                return int(local_time())  # cause: clock

        enclosing()
        shapes = iter([(2, 3), (3, 2), (6,)])

        @case()
        def differs_in_shape():
            return np.zeros(next(shapes))  # cause: leftover-state

        def draw(_):
            return np.random.default_rng().random()

        @case()
        def differs_in_a_forked_child():
            with multiprocessing.get_context("fork").Pool(1) as pool:
                return pool.map(draw, [0])

        @case()
        def differs_in_a_new_python():
            return subprocess.check_output([sys.executable, "-c", "import random; print(random.random())"])

        @case(np.zeros(3))
        def inconclusive_nothing(array):
            return {"loss": None}

        @case()
        def inconclusive_nan():
            return {"loss": np.full(3, np.nan), "epochs": 3}

        for bad in ((lambda: 1 / 0,), (lambda: iter(x for x in ()),), (3,)):
            try:
                samebits.assert_repeats(*bad)
                raise SystemExit("it passed")
            except (ZeroDivisionError, samebits.SamebitsError):
                pass
        assert before == (random.getstate(), np.random.get_state()[1].tolist(), dict(os.environ), time.time, now, urandom)
        """,
    )
    assert found["same_seeded_state"]["launches"] == 3
    assert [cause["kind"] for cause in found["differs_unseeded"]["causes"]] == ["unseeded-rng"]
    assert [cause["kind"] for cause in found["differs_only_at_first"]["causes"]] == ["leftover-state"]
    assert "use a fixed seed" in found["differs_clock"]["message"]
    (gap,) = found["differs_entropy"]["gaps"]
    assert (gap["name"], gap["differing"]) == ("out.0.<noise>", 100) and gap["relative_error"] > 0.1
    assert "rng = np.random.default_rng()" in found["differs_entropy"]["message"]
    assert "float64[2, 3] against float64[3, 2]" in found["differs_in_shape"]["message"]
    assert "Each call changes shared" in found["differs_leftover"]["message"]


def test_pytorch_weights_are_named_with_their_step(project):
    found = outcomes(
        project,
        """
        import numpy as np
        seeds = []

        @case()
        def same_with_the_first_import_inside():
            import torch
            model = torch.nn.Linear(2, 2)
            optimizer = torch.optim.Adam(model.parameters())
            model(torch.randn(4, 2)).sum().backward()
            optimizer.step()
            seeds.append(torch.initial_seed())

        import torch
        assert seeds[0] == seeds[1] != torch.initial_seed()
        net = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2), torch.nn.Dropout())
        before = torch.get_rng_state(), net[0].weight.clone(), torch.are_deterministic_algorithms_enabled()

        @case(net, torch.optim.SGD(net.parameters(), 0.1))
        def same_model_given(model, optimizer):
            model(torch.randn(4, 2)).square().sum().backward()
            optimizer.step()

        class Drawn(torch.utils.data.Dataset):
            def __len__(self):
                return 2

            def __getitem__(self, index):
                return np.random.rand(), torch.rand(())

        @case()
        def same_through_a_loader_worker():
            return list(torch.utils.data.DataLoader(Drawn(), shuffle=True, num_workers=1, multiprocessing_context="fork"))

        @case()
        def same_module_returned():
            return torch.nn.Linear(2, 2).bfloat16(), torch.rand(2).to_sparse()

        @case()
        def differs_at_a_step():
            model = torch.nn.Linear(2, 2)
            optimizer = torch.optim.SGD(model.parameters(), 0.1)
            for step in range(5):
                noise = np.random.default_rng().random() if step == 3 else 0  # cause: entropy
                model(torch.randn(2) + noise).sum().backward()
                optimizer.step()

        @case()
        def inconclusive_diverged():
            model = torch.nn.Linear(2, 2)
            model(torch.ones(2)).mul(torch.nan).sum().backward()
            torch.optim.SGD(model.parameters(), 0.1).step()
            return "done"

        assert torch.equal(before[0], torch.get_rng_state()) and torch.equal(before[1], net[0].weight)
        assert before[2] == torch.are_deterministic_algorithms_enabled()
        """,
    )
    report = found["differs_at_a_step"]
    assert report["summary"] == "Calls differ from step 3."
    assert list(gaps(report)) == ["model.weight"]


def test_keras_tensorflow_and_jax_results(project):
    found = outcomes(
        project,
        """
        import random, jax, keras, numpy as np, tensorflow as tf
        from flax import nnx

        def build():
            return keras.Sequential([keras.Input([2]), keras.layers.Dense(2), keras.layers.Dense(1)])

        @case()
        def same_fitted():
            model = build()
            model.compile("sgd", "mse", run_eagerly=True)
            model.fit(np.random.rand(4, 2), np.ones(4), verbose=0)

        dropping = keras.Sequential([keras.Input([50]), keras.layers.Dropout(0.5), keras.layers.Dense(1)])
        before = random.getstate()

        @case(dropping)
        def same_model_given(model):
            return model(np.ones((1, 50)), training=True)

        assert random.getstate() == before

        @case()
        def same_results():
            module = tf.Module()
            module.weight = tf.Variable(tf.random.normal([2]))
            return build(), module, jax.random.normal(jax.random.key(0), [2]), nnx.Linear(2, 2, rngs=nnx.Rngs(0))

        @case()
        def differs_in_each():
            seed = int(np.random.default_rng().integers(1 << 30))  # cause: entropy
            model = build()
            model.layers[1].bias.assign([seed])
            return {"keras": model, "tf": tf.constant(seed), "jax": nnx.Linear(2, 2, rngs=nnx.Rngs(seed))}
        """,
    )
    assert sorted(name.partition(".")[0] for name in gaps(found["differs_in_each"])) == ["jax", "keras", "tf"]


def test_it_passes_over_a_lock_of_processes_and_keeps_no_call_alive(project):
    outcomes(
        project,
        """
        import gc, multiprocessing, types
        from samebits.testing.calls import Call

        @case()
        def same_beside_a_lock():
            return types.SimpleNamespace(score=0.5, lock=multiprocessing.Lock())

        gc.collect()
        assert not [kept for kept in gc.get_objects() if type(kept) is Call]
        """,
    )


def test_arguments_are_copied_together_and_one_that_cannot_be_is_named(project):
    found = outcomes(
        project,
        """
        import torch, toy

        net = toy.model()
        optimizer = torch.optim.Adam(net.parameters())

        @case(net, optimizer, torch.optim.lr_scheduler.StepLR(optimizer, 1))
        def same_with_a_scheduler(net, optimizer, scheduler):
            for x in toy.data()[0][:3]:
                net(x).backward()
                optimizer.step()
                scheduler.step()

        @case(batch for batch in toy.data()[0])
        def differs_over_a_generator(batches):
            return next(batches)
        """,
    )

    assert "Argument 0 cannot be copied" in found["differs_over_a_generator"]["message"]

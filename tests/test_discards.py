"""A discarded model call is no outcome, and a used one always is."""

import os
import runpy
import sys
import textwrap

import pytest

from samebits.probe import discards
from samebits.probe.sites import Sites
from samebits.recording.reader import Recording

pytestmark = pytest.mark.skipif(sys.version_info < (3, 11), reason="needs column offsets")


class StubTensor(list):
    shape = (1,)

    def cpu(self):
        return self

    def backward(self):
        return None


def run_script(tmp_path, source, **variables):
    path = tmp_path / "script.py"
    path.write_text(textwrap.dedent(source), encoding="utf-8")
    return runpy.run_path(str(path), variables, "__main__")


def classify_calls(tmp_path, source):
    """Runs `source`, and returns for each `model(1)` whether it was classified as discarded."""
    sites, classifications = Sites(str(tmp_path)), []
    sites.user_file = lambda path: path if path.startswith(str(tmp_path)) else None

    def model(argument):
        is_discarded = discards.is_result_discarded(sites, (f"{__name__}.",))
        classifications.extend([is_discarded] * (argument == 1))
        return StubTensor([1, 2])

    run_script(tmp_path, source, model=model, use=lambda *values: None, kept=[])
    return classifications


DISCARDED = {
    "bare statement": "model(1)",
    "underscore": "_ = model(1)\nfor _ in range(2): use(_)",
    "unread variable": "first, second = model(1)",
    "copied to the host": "model(1).cpu()[0]",
    "shape only": "use(model(1).shape)",
    "shape of a variable": "y = model(1)\nuse(y.shape)",
    "overwritten": "y = model(1)\ny = model(0)\nuse(y)",
    "overwritten after a loop": "for _ in range(2):\n    y = model(1)\ny = model(0)\nuse(y)",
    "overwritten in a loop": "y = model(1)\nfor x in [0, 0]:\n    y = model(x)\n    use(y)",
    "overwritten in both branches": "y = model(1)\nif kept:\n    y = 1\nelse:\n    y = 2\nuse(y)",
    "shadowed in a function": "def f(y): return y\ny = model(1)",
    "beside a method named eval": "y = model(1)\nif kept: kept.eval()",
    "comprehension": "[model(1) for _ in range(2)]",
    "helper": "def warm_up():\n    y = model(1)\nwarm_up()",
    "helper that returns": "def warm_up():\n    y = model(1)\n    return y\nwarm_up()",
    "timeit": "import timeit\nuse(timeit.timeit(lambda: model(1), number=2))",
}
USED = {
    "argument": "use(model(1))",
    "variable": "y = model(1)\nuse(y)",
    "underscore that is read": "_ = model(1)\nuse(_)",
    "alias": "y = model(1)\nz = y\ny = 0\nuse(z)",
    "one of two targets": "first, second = model(1)\nuse(second)",
    "last iteration": "for _ in range(2):\n    y = model(1)\nuse(y)",
    "next iteration": "y = 0\nfor _ in range(2):\n    use(y)\n    y = model(1)",
    "loop condition": "y = 0\nwhile not y:\n    y = model(1)",
    "overwritten in one branch": "y = model(1)\nif kept:\n    y = 0\nuse(y)",
    "overwritten in an empty loop": "y = model(1)\nfor y in kept:\n    y = 0\nuse(y)",
    "break before the overwrite": "for _ in range(2):\n    y = model(1)\n    if 1: break\n    y = 0\nuse(y)",
    "exception before the overwrite": "y = model(1)\ntry:\n    y = 1 / 0\nexcept Exception:\n    use(y)",
    "augmented assignment": "y = model(1)\ny += [1]\nuse(y)",
    "closure": "def show(): use(y)\ny = model(1)\nshow()\ny = 0",
    "global": "def run():\n    global y\n    y = model(1)\nrun()\nuse(y)",
    "class attribute": "class Result:\n    y = model(1)\nuse(Result.y)",
    "introspection": "y = model(1)\nuse(globals()['y'])",
    "item assignment": "kept[:] = model(1)",
    "backward": "model(1).backward()",
    "walrus": "(y := model(1))\nuse(y)",
    "yield": "def generate():\n    yield model(1)\nuse(*generate())",
    "helper whose result is used": "def predict(): return model(1)\nuse(predict())",
    "helper that stores": "def predict(): kept.append(model(1))\npredict()",
    "lazy map": "results = map(model, [1])\nkept.extend(results)",
    "sort key": "kept.append(1)\nkept.sort(key=lambda x: model(x))",
    "timeit that stores": "import timeit\ntimeit.timeit(lambda: kept.append(model(1)), number=1)",
}


@pytest.mark.parametrize("source", DISCARDED.values(), ids=DISCARDED)
def test_an_unread_result_is_discarded(tmp_path, source):
    assert set(classify_calls(tmp_path, source)) == {True}


@pytest.mark.parametrize("source", USED.values(), ids=USED)
def test_a_result_that_may_be_read_is_used(tmp_path, source):
    assert set(classify_calls(tmp_path, source)) == {False}


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("x = x + 1", False),
        ("skips = []; skips.append(x)", False),
        ("self.features = x", True),
        ("activations.append(x)", True),
        ("print(x)", True),
        ("x = self.store(x)", True),
    ],
)
def test_a_forward_method_that_stores_a_value_has_side_effects(tmp_path, statement, expected):
    source = f"""
        class Net:
            def store(self, x):
                self.last = x
            def forward(self, x):
                {statement}
                return x
        """
    layer = run_script(tmp_path, source)["Net"]()

    assert discards.has_side_effects(Sites(str(tmp_path)), [layer]) == expected


def get_output_lines(project, **variables):
    name = f"recording-{len(os.listdir(project.folder))}"
    project.record(name, "--ops", "none", **variables)
    main = Recording(project.folder / name).processes["main"]
    assert main.failure is None
    return [outcome.site.line for outcome in main.outcomes if outcome.kind == "output"]


def get_lines_marked_as_output(project):
    lines = (project.folder / "main.py").read_text(encoding="utf-8").splitlines()
    return [number for number, line in enumerate(lines, 1) if line.endswith("# output")]


def test_pytorch_records_used_and_hooked_outputs_or_else_the_discarded_ones(project):
    project.write(
        """
        import os, sys, torch, toy
        net, x, features = toy.model().eval(), toy.data()[0], []
        @torch.no_grad()
        def warm_up():
            return net(torch.empty(4, 4))
        warm_up()
        toy.model()(x)
        if "ONLY_WARM_UP" in os.environ:
            sys.exit()
        print(net(x).sum())  # output
        _ = net(x)
        net[0].register_forward_hook(lambda module, inputs, output: features.append(output))
        net(x)  # output
        """
    )

    assert get_output_lines(project) == get_lines_marked_as_output(project)
    assert get_output_lines(project, ONLY_WARM_UP="1") == [5, 7]


def test_check_ignores_a_timing_loop_after_training(project):
    project.write(
        """
        import numpy as np, torch, toy
        net = toy.fit().eval()
        for _ in range(3):
            output = net(torch.from_numpy(np.random.rand(4, 4)).float())
        """
    )

    assert project.check()["verdict"] == "same"


def test_keras_and_tensorflow_record_only_used_outputs(project):
    pytest.importorskip("tensorflow")
    project.write(
        """
        import keras, tensorflow as tf
        class Scale(tf.Module):
            def __call__(self, x):
                return 2 * x
        model, x = keras.Sequential([keras.Input((4,)), keras.layers.Dense(2)]), tf.ones((2, 4))
        function, scale = tf.function(lambda x: model(x)), Scale()
        model(x)
        model.predict(x, verbose=0)
        _ = model.predict_on_batch(x)
        function(x).numpy()
        scale(x)
        print(model(x))  # output
        print(model.predict(x, verbose=0))  # output
        print(function(x))  # output
        print(scale(x))  # output
        """
    )

    assert get_output_lines(project, KERAS_BACKEND="tensorflow") == get_lines_marked_as_output(project)

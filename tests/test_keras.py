"""Keras 3, on each of its backends."""

import pytest
from conftest import causes

from samebits.recording.reader import Recording

BACKENDS = ["tensorflow", "jax", "torch"]
FIT = """
    import hashlib, os, keras, numpy as np
    np.random.seed(0)
    if "UNSEEDED" not in os.environ:
        keras.utils.set_random_seed(0)
    x, y = np.random.normal(size=(2, 32, 4)).astype("float32")
    model = keras.Sequential([
        keras.Input((4,)),
        keras.layers.Dense(8, name="first"),  # cause: unseeded-rng
        keras.layers.Dense(8, name="second", dtype=os.environ.get("DTYPE")),
        keras.layers.Dropout(0.2, seed=1),
        keras.layers.Dense(4),
    ])
    model.compile(keras.optimizers.SGD(), "mse")
    model.fit(x, y, batch_size=8, validation_data=(x, y), shuffle=False, verbose=0)
    model.save("model.keras")
    model.save_weights("model.weights.h5")
    predicted = model.predict(x, batch_size=16, verbose=0)
    model(x)
    print(hashlib.sha256(predicted.tobytes()).hexdigest())
    """


@pytest.mark.parametrize("backend", BACKENDS)
def test_recording_keeps_the_bits_and_gives_ops_the_line_of_their_layer(project, backend):
    project.write(FIT)
    plain = project.output("python", "main.py", KERAS_BACKEND=backend)
    recorded = project.record("recording", KERAS_BACKEND=backend)
    main = Recording(project.folder / "recording").processes["main"]
    kinds = [outcome.kind for outcome in main.outcomes if outcome.kind not in ("final", "update")]

    assert recorded == plain and main.failure is None
    assert kinds == ["step"] * 4 + ["output", "saved", "saved", "output", "output"]
    assert {op.place.site.line for op in main.ops if "second" in (op.place.module or "")} == {9}
    assert project.report("diff", "model.keras", "model.weights.h5")["verdict"] == "same"


@pytest.mark.parametrize("backend", [pytest.param("tensorflow", marks=pytest.mark.slow), *BACKENDS[1:]])
def test_an_initializer_without_a_seed_is_found_and_cured(project, backend):
    project.write(FIT)
    before = project.files()
    report = project.check(KERAS_BACKEND=backend, UNSEEDED="1")

    assert causes(report) == project.marked() and report["repeat_command"]
    assert project.files() == before


@pytest.mark.slow
@pytest.mark.parametrize("backend", BACKENDS)
def test_a_layer_in_half_precision_is_named_at_the_line_that_built_it(project, backend):
    project.write(FIT)
    report = project.compare("--b DTYPE=mixed_bfloat16", KERAS_BACKEND=backend)

    assert causes(report) == {("precision", "main.py", 9)}
    assert report["numerics"]["class"] == "reduced-precision"


def test_the_weights_that_keras_saves_are_compared_tensor_by_tensor(project):
    project.write(
        """
        import keras
        model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(3, dtype="bfloat16"), keras.layers.Dense(2)])
        model.save("a.keras")
        model.layers[0].bias.assign([0, 0, 0.5])
        model.save_weights("b.weights.h5")
        """
    )
    project.output("python", "main.py", KERAS_BACKEND="jax")
    (gap,) = project.report("diff", "a.keras", "b.weights.h5")["gaps"]

    assert (gap["name"], gap["differing"], gap["largest"]) == ("layers.dense.vars.1", 1, 0.5)

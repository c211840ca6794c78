"""The TensorFlow adapter. Importing TensorFlow takes seconds, so each launch tests several things."""

import textwrap

import pytest
from conftest import causes

from samebits.recording.reader import Recording

PRELUDE = """
    import hashlib, os
    import numpy as np
    import tensorflow as tf

    rng = np.random.default_rng(0)
    x = rng.normal(size=(64, 8)).astype("float32")
    w = tf.Variable(rng.normal(size=(8, 8)).astype("float32"))

    def train(batch):
        with tf.GradientTape() as tape:
            hidden = tf.matmul(batch, w)
            loss = tf.reduce_mean(tf.tanh(hidden) ** 2)
        w.assign_sub(0.1 * tape.gradient(loss, w))

    def show(name, value):
        print(name, hashlib.sha256(np.asarray(value).tobytes()).hexdigest()[:12])
"""


def write(project, source):
    project.write(textwrap.dedent(PRELUDE) + textwrap.dedent(source))


def shown(output):
    return dict(line.split() for line in output.splitlines())


def process_of(project, name):
    return Recording(project.folder / name).processes["main"]


def places(process):
    ops = (op for batch in process.batches[0] for op in batch.decode())
    return {(op.place.op, op.place.site.line, op.place.backward) for op in ops}


def test_run_seeds_every_source_and_crashes_nothing(project):
    write(
        project,
        """
        tf.config.threading.set_intra_op_parallelism_threads(3)
        assert tf.config.threading.get_intra_op_parallelism_threads() != 3
        assert tf.function(tf.timestamp)() > 0 and tf.timestamp() > 0
        show("eager", tf.random.normal([4]))
        show("graph", tf.function(lambda: tf.random.uniform([4]))())
        compiled = tf.function(lambda: tf.random.shuffle(tf.random.normal([4])), jit_compile=True)
        show("xla", first := compiled())
        assert set(first.numpy()) != set(compiled().numpy())
        module = tf.Module()
        module.draw = compiled
        tf.saved_model.save(module, "exported", signatures=compiled.get_concrete_function())
        show("shuffle", list(tf.data.Dataset.range(20).shuffle(20)))
        show("global", tf.random.get_global_generator().normal([4]))
        show("own", tf.random.Generator.from_non_deterministic_state().normal([4]))
        show("crop", tf.image.sample_distorted_bounding_box([900, 900, 3], [[[0, 0, 1, 1]]])[2])
        noisy = tf.data.Dataset.range(200).map(lambda i: tf.random.uniform([]), 4, deterministic=False)
        show("map", list(noisy))
        show("op-seed", tf.random.normal([4], seed=5))
        tf.random.set_seed(1)
        show("seeded", tf.random.normal([4]))
        print("listing", ",".join(tf.io.gfile.listdir("data")))
        """,
    )
    for name in "cadb":
        project.write("", f"data/{name}")
    options = "--set", "threads=2", "--set", "attention=math"
    done = project.samebits("run", *options, "python", "main.py")
    assert done.returncode == 0, done.stderr
    assert f"threads=2 overrides what main.py:{project.line_of('set_intra')} sets" in done.stderr
    assert "attention=math does not apply to TensorFlow" in done.stderr
    first, other = shown(done.stdout), shown(project.run("--seed", "1", *options))
    assert first == shown(project.run(*options))
    assert first["listing"] == "a,b,c,d"
    assert {name for name in first if first[name] == other[name]} == {"op-seed", "listing"}


def test_the_library_seeds_a_block_and_puts_things_back(project):
    write(
        project,
        """
        import warnings, samebits

        def draw():
            return [*tf.random.normal([2]).numpy(), *tf.random.get_global_generator().normal([2]).numpy()]

        with warnings.catch_warnings(record=True) as warned, samebits.seed(1):
            first = draw()
        assert "already run without a seed" in str(warned[0].message)
        tf.raw_ops.Timestamp()  # Op determinism would refuse.
        tf.random.set_seed(9)
        with samebits.seed(1):
            assert draw() == first
        with samebits.seed(2):
            assert not set(draw()) & set(first)
        print("done")
        """,
    )
    assert project.output("python", "main.py") == "done\n"


def test_recording_keeps_the_bits_and_finds_the_lines(project):
    write(
        project,
        """
        tf.random.set_seed(0)

        class Net(tf.Module):
            def __call__(self, batch):
                if tf.reduce_sum(batch) > -1e9:
                    batch = tf.nn.dropout(batch, 0.1)
                for _ in tf.range(2):
                    batch = tf.sin(batch @ w)
                return batch

        net = Net()

        @tf.function
        def step(iterator):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(net(next(iterator)))
            w.assign_sub(tape.gradient(loss, w))

        train(x)
        batches = iter(tf.data.Dataset.from_tensor_slices(x).batch(32))
        step(batches)
        step(batches)
        tf.function(train, jit_compile=True)(x)
        show("output", net(x))
        show("compiled", tf.function(net.__call__)(x))
        tf.train.Checkpoint(w=w).save("checkpoint")
        show("weights", w)
        """,
    )
    assert project.record("all", "--ops", "all") == project.output("python", "main.py")
    process = process_of(project, "all")
    assert [o.kind for o in process.outcomes] == [*["update"] * 4, "output", "output", "saved", "final"]
    assert all(part.producer is not None for o in process.outcomes[:6] for part in o.parts)
    eager, in_loop = project.line_of("tf.matmul"), project.line_of("tf.sin")
    assert places(process) >= {
        ("MatMul", eager, False),
        ("MatMul", eager, True),
        ("RandomUniform", project.line_of("dropout"), False),
        ("Cos", in_loop, True),
        ("compiled AssignSubVariableOp", project.line_of("w.assign_sub(tape"), False),
    }


def test_a_clean_script_is_same_and_leaves_the_files(project):
    write(
        project,
        """
        throwaway = tf.Variable(tf.random.normal([8, 8]))
        sample = tf.function(lambda noise: noise @ w)
        sample(tf.random.normal([1, 8]))
        for _ in range(3):
            float(sample(tf.random.normal([1, 8]))[0, 0])
            train(x)
        tf.function(lambda: (tf.reduce_sum(w), tf.timestamp()))()

        module = tf.Module()
        module.w = w
        tf.train.Checkpoint(w=w).write("kept/model")
        tf.train.CheckpointManager(tf.train.Checkpoint(w=w), "new/deep", 1).save()
        tf.saved_model.save(module, "exported")
        with tf.summary.create_file_writer("logs").as_default():
            tf.summary.write("loss", 1.0, step=0)
        with tf.io.TFRecordWriter("kept/records") as records:
            records.write(b"new")
        tf.io.write_file("kept/eager", "new")
        tf.function(lambda name: (tf.io.write_file("kept/" + name, "new"), None)[1])(tf.constant("graph"))
        list(tf.data.Dataset.range(3).cache("kept/cache"))
        next(iter(tf.data.Dataset.range(3).cache("kept/unfinished")))
        tf.data.Dataset.range(3).save("elements")
        with tf.io.gfile.GFile("kept/text", "w") as text:
            text.write("new")
        tf.io.gfile.copy("kept/text", "kept/copy", overwrite=True)
        tf.io.gfile.rename("kept/copy", "kept/renamed", overwrite=True)
        if tf.io.gfile.exists("old"):
            tf.io.gfile.rmtree("old")
        """,
    )
    for name in ("model.index", "model.data-00000-of-00001", "records", "eager", "graph", "text", "copy"):
        project.write("mine", f"kept/{name}")
    project.write("mine", "old/file")
    project.write("mine", "logs/events.out.tfevents.1.host.1.0.v2")
    before = project.files()
    assert project.check()["verdict"] == "same"
    assert project.files() == before


@pytest.mark.slow
@pytest.mark.parametrize("wrap", ["tf.function(step)", "step"])
def test_drift_moves_the_weights_that_a_plain_loop_goes_on_with(project, wrap):
    write(
        project,
        f"""
        def step(rate):
            with tf.GradientTape() as tape:
                loss = tf.reduce_sum(w**2 / 2 - rate * (w**2 / 2 - w**3 / 3))  # The logistic map.
            w.assign_sub(tape.gradient(loss, w))

        w = tf.Variable(rng.uniform(0.1, 0.9, 32).astype("float32"))
        step = {wrap}
        for _ in range(60):
            step(float(os.environ.get("RATE", 2.5)))
        """,
    )
    report = project.report("drift", "--b", "RATE=3.9", "python", "main.py")

    assert (report["steadier"], report["steps"]) == ("A", 60)
    assert [course["amplifies_from"] is not None for course in report["courses"]] == [False, True]


def check_finds(project, source):
    write(project, source)
    report = project.check()
    assert causes(report) == project.marked()
    assert report["repeat_command"]
    return report["causes"]


def test_an_unseeded_op_is_proven_at_its_line_in_a_converted_function(project):
    found = check_finds(
        project,
        """
        @tf.function
        def step(batch):
            if tf.size(batch) > 0:
                batch = tf.nn.dropout(batch, 0.5)  # cause: unseeded-rng
            train(batch)

        for _ in range(3):
            step(x)
        """,
    )
    assert found[0]["proven"] and "tf.random.set_seed" in found[0]["fix"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "source",
    [
        """
        for batch in tf.data.Dataset.from_tensor_slices(x).shuffle(64).batch(8):  # cause: unseeded-rng
            train(batch)
        """,
        """
        tf.random.set_seed(0)
        generator = tf.random.get_global_generator()

        @tf.function
        def step():
            train(x + generator.normal(x.shape))  # cause: unseeded-rng

        for _ in range(3):
            step()
            print(generator.uniform([]))
        """,
        """
        tf.random.set_seed(0)
        generator = tf.random.Generator.from_non_deterministic_state()  # cause: entropy
        train(generator.normal(x.shape))
        """,
        """
        tf.random.set_seed(0)

        @tf.function(jit_compile=True)
        def step():
            train(tf.nn.dropout(x, 0.5))  # cause: unseeded-rng

        step()
        """,
    ],
    ids=["shuffle", "global generator", "own generator", "xla"],
)
def test_other_draws_are_proven(project, source):
    assert all(cause["proven"] for cause in check_finds(project, source))


UNEVEN = """
    tf.random.set_seed(0)

    def slowly(row):
        return row + 1e-9 * tf.reduce_sum(tf.linalg.inv(tf.eye(2 + 200 * tf.cast(row[0] > 0, tf.int32))))

    rows = tf.data.Dataset.from_tensor_slices(x).repeat(8)
    in_any_order = tf.data.Options()
    in_any_order.deterministic = False
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "stage",
    [
        "rows.map(lambda row: tf.nn.dropout(slowly(row), 0.5), num_parallel_calls=4)",
        "rows.map(slowly, 4, deterministic=False).prefetch(1)",  # Fused with `batch`, it keeps the order.
        "rows.interleave(lambda r: tf.data.Dataset.from_tensors(r).map(slowly), 4, 1, 4, deterministic=False)",
        "rows.map(slowly, num_parallel_calls=4).with_options(in_any_order)",
    ],
    ids=["draws", "map", "interleave", "options"],
)
def test_a_racing_pipeline_is_shown_at_its_stage(project, stage):
    loop = (
        f"    rows = {stage}  # cause: concurrency\n    for batch in rows.batch(32):\n        train(batch)\n"
    )
    check_finds(project, UNEVEN + loop)


@pytest.mark.slow
@pytest.mark.parametrize("wrap", ["tf.function(step)", "step"])
def test_a_racing_scatter_is_shown_at_its_line(project, wrap):
    found = check_finds(
        project,
        f"""
        table = tf.Variable(tf.zeros([200, 32]))

        def step(rows, ids):
            table.scatter_add(tf.IndexedSlices(rows, ids))  # cause: racy-kernel
            table.assign(table * 0.5)

        step = {wrap}
        for _ in range(20):
            step(rng.normal(size=(32768, 32)).astype("float32"), rng.integers(200, size=32768))
        """,
    )
    assert found[0]["proven"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sides", "kind"),
    [("--a threads=1 --b threads=4", "threads"), ("--a onednn=on --b onednn=off", "backend")],
)
def test_compare_reaches_the_op_inside_a_function(project, sides, kind):
    write(
        project,
        """
        images = rng.normal(size=(32, 24, 24, 16)).astype("float32")
        filters = tf.Variable(rng.normal(scale=0.05, size=(3, 3, 16, 16)).astype("float32"))

        @tf.function
        def step():
            with tf.GradientTape() as tape:
                outputs = tf.nn.conv2d(images, filters, 1, "SAME")
            filters.assign_sub(1e-4 * tape.gradient(outputs, filters, outputs))

        step()
        step()
        """,
    )
    report = project.compare(sides)
    assert causes(report) == {(kind, "main.py", project.line_of("conv2d"))}
    assert report["numerics"]["class"] == "rounding"


@pytest.mark.gpu
def test_an_op_without_a_deterministic_kernel_runs_on_the_cpu(project):
    write(
        project,
        """
        assert tf.config.list_physical_devices("GPU")

        def step():
            with tf.GradientTape() as tape:
                larger = tf.image.resize(w[None, ..., None], (20, 20), "nearest")
            w.assign_sub(tape.gradient(larger, w, larger))

        step()
        tf.function(step)()
        show("weights", w)
        """,
    )
    assert project.run() == project.run()

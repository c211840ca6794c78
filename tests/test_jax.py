import json
import platform
import textwrap

import pytest
from conftest import causes

from samebits.diagnosis.matching import compare
from samebits.recording.reader import Recording

# JUNK reaches only what nobody keeps.
PRELUDE = """
import hashlib, os, time
import jax, jax.numpy as jnp, numpy as np
import samebits

junk = np.random.default_rng(int(os.environ.get("JUNK", 0))).normal(size=(8, 4)).astype("float32")
x = np.random.default_rng(9).normal(size=(8, 4)).astype("float32")
params = {"w": jax.random.normal(jax.random.key(0), (4, 3)), "b": jnp.ones(3)}

def predict(params, x):
    return jnp.tanh(x @ params["w"] + params["b"])

def loss(params, x):
    return jnp.mean(predict(params, x) ** 2)

def descend(params, grads):
    return jax.tree.map(lambda p, g: p - 0.1 * g, params, grads)

def train_step(params, x):
    value, grads = jax.value_and_grad(loss)(params, x)
    return descend(params, grads), value
"""
EPILOGUE = """
print(jax.random.normal(jax.random.key(int(abs(junk[0, 0]) * 1000))).sum())
samebits.mark("kept", jax.tree.leaves(params))
print(hashlib.sha256(b"".join(np.asarray(p).tobytes() for p in jax.tree.leaves(params))).hexdigest())
"""
STYLES = {
    "jit with donation": (
        """
        print(jax.jit(train_step)(params, junk)[1])
        step = jax.jit(train_step, donate_argnums=0)
        for _ in range(4):
            params, value = step(params, x)
        jax.block_until_ready(jax.jit(loss)(params, junk))
        print(value / time.time(), jax.jit(predict)(params, x)[int(abs(junk[0, 0]) * 5) % 8])
        """,
        4,
    ),
    "eager": (
        """
        print(len(jax.grad(loss)(params, junk)))
        for _ in range(4):
            params = descend(params, jax.grad(loss)(params, x))
        """,
        4,
    ),
    "one scan": (
        """
        @jax.jit
        def train(params, batches):
            jax.debug.print("once")
            return jax.lax.scan(train_step, params, batches)
        _ = train(params, np.stack([junk] * 5))
        params, values = train(params, np.stack([x] * 5))
        """,
        1,
    ),
    "inference": (
        """
        model = jax.jit(jax.vmap(predict, (None, 0)))
        model(params, junk).block_until_ready()
        predict(params, junk).block_until_ready()
        warm = model(params, junk)
        jax.block_until_ready(warm)
        params = [model(params, x), jax.nn.softmax(predict(params, x))]
        """,
        0,
    ),
    "linen with a compiled gradient and eager Optax": (
        """
        import flax.linen as nn, optax
        net, adam = nn.Dense(3), optax.adam(0.1)
        params = net.init(jax.random.key(1), junk)
        state, gradient = adam.init(params), jax.jit(jax.grad(lambda p: jnp.mean(net.apply(p, x) ** 2)))
        for _ in range(4):
            updates, state = adam.update(gradient(params), state)
            params = optax.apply_updates(params, updates)
        """,
        4,
    ),
    "nnx": (
        """
        import optax
        from flax import nnx
        model = nnx.Linear(4, 3, rngs=nnx.Rngs(0))
        optimizer = nnx.Optimizer(model, optax.adam(0.1), wrt=nnx.Param)
        @nnx.jit
        def step(model, optimizer):
            optimizer.update(model, nnx.grad(lambda model: jnp.mean(model(x) ** 2))(model))
        for _ in range(4):
            step(model, optimizer)
        params = nnx.state(model)
        """,
        4,
    ),
    "compiled ahead of time": (
        """
        step = jax.jit(train_step).lower(params, junk).compile()
        for _ in range(4):
            params, value = step(params, x)
        """,
        4,
    ),
    "jit disabled": (
        """
        jax.config.update("jax_disable_jit", True)
        step = jax.jit(train_step)
        for _ in range(4):
            params, value = step(params, x)
        """,
        4,
    ),
    "eager loops with branches": (
        """
        def round(state):
            return state[0] + 1, jax.lax.cond(state[0] % 2, lambda p: train_step(p, x)[0], lambda p: p, state[1])
        params = jax.lax.while_loop(lambda state: state[0] < 6, round, (0, params))[1]
        """,
        1,
    ),
}
FAST_STYLES = 6


def script(project, body, epilogue=""):
    project.write(PRELUDE + textwrap.dedent(body) + epilogue)


def recorded(project, name, *options, **variables):
    printed = project.record(name, *options, **variables)
    recording = Recording(project.folder / name)
    assert not recording.processes["main"].failure
    return recording, printed.splitlines()


def digests(outcomes):
    return {part.digest for outcome in outcomes for part in outcome.parts}


@pytest.mark.parametrize(
    "style",
    [pytest.param(name, marks=[pytest.mark.slow] * (i >= FAST_STYLES)) for i, name in enumerate(STYLES)],
)
def test_what_is_kept_is_an_outcome_and_nothing_else(project, style):
    body, steps = STYLES[style]
    script(project, body, EPILOGUE)
    a, printed_a = recorded(project, "a", "--ops", "all", JUNK="1")
    b, printed_b = recorded(project, "b", "--ops", "none", JUNK="2")

    assert printed_a[-1] == printed_b[-1] and len(printed_a) == len(printed_b)
    comparison = compare(a, b, ("exited", "exited"))
    assert comparison.first is None
    changes = [outcome for outcome in a.outcomes if outcome.is_change]
    assert [outcome.step for outcome in changes] == list(range(steps))
    last = changes[-1:] or [outcome for outcome in comparison.matched if outcome.kind == "output"]
    assert digests(o for o in a.outcomes if o.kind == "mark") <= digests(last)
    assert all(part.producer is not None for outcome in last for part in outcome.parts)
    assert any(op.place.backward for op in a.processes["main"].ops) == bool(steps)


def test_recording_keeps_the_bits_and_knows_lines_and_modules(project):
    script(
        project,
        """
        import flax.linen as nn
        class Net(nn.Module):
            @nn.compact
            def __call__(self, x):
                return nn.Dense(3, name="head")(x)
        params = Net().init(jax.random.key(1), x)
        step = jax.jit(lambda p: descend(p, jax.grad(lambda p: Net().apply(p, x).var())(p)))
        for _ in range(5):
            params = step(params)
        """,
        EPILOGUE,
    )
    recording, printed = recorded(project, "a")
    assert printed == project.output("python", "main.py").splitlines()
    ops = recording.processes["main"].ops
    assert {op.position for op in ops} == {0, 1, 2}
    products = {
        (op.place.site.line, op.place.module, op.place.backward) for op in ops if "dot" in op.place.op
    }
    assert products == {(project.line_of("nn.Dense"), "Net.head", backward) for backward in (False, True)}


@pytest.mark.slow
def test_the_replay_repeats_no_effect_and_survives_any_program(project):
    project.write("""
        import os
        os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=2"
        import jax, jax.numpy as jnp
        w, x, calls, counter = jnp.ones((4, 4)), jnp.ones((2, 3, 4)), [], jax.new_ref(jnp.zeros(3))
        print(jax.jit(lambda a: jax.pure_callback(lambda b: calls.append(1) or b, a, a @ a))(w).sum(), calls)
        jax.jit(lambda ref: ref.__setitem__(..., ref[...] + 1))(counter)
        gradient = jax.grad(lambda w, x: jax.checkpoint(jax.nn.relu)(x @ w).sum())
        step = jax.pmap(lambda w, x: w - jax.lax.pmean(gradient(w, x), "devices"), axis_name="devices")
        print(counter, step(step(jnp.stack([w, w]), x), x), jax.vmap(gradient, (None, 0))(w, x))
        print(jax.grad(lambda a, options: a * 2)(1.0, {1: 2, "a": 3}), jnp.zeros((0, 4)) @ w)
    """)
    assert recorded(project, "a", "--ops", "all")[1] == project.output("python", "main.py").splitlines()


def test_check_names_each_cause_and_run_cures_them(project):
    script(
        project,
        """
        began, step = time.perf_counter(), jax.jit(train_step)
        step(params, np.random.randn(8, 4).astype("float32"))
        for _ in range(3):
            params, value = step(params, x[np.random.permutation(8)[:4]])  # cause: unseeded-rng
        print(time.perf_counter() - began)
        """,
    )
    report = project.check()
    assert causes(report) == project.marked()
    assert report["causes"][0]["proven"] and report["repeat_command"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "line",
    [
        "seed = time.time_ns() % 2**31  # cause: clock",
        "seed = hash('sampling') % 2**31  # cause: hash-order",
        "import random; seed = random.randrange(2**31)  # cause: unseeded-rng",
    ],
)
def test_check_follows_a_key_into_eager_sampling(project, line):
    script(
        project,
        f"{line}\nprint(jax.random.categorical(jax.random.key(seed), predict(params, x), shape=(9, 8)))",
    )
    assert causes(project.check()) == project.marked()


@pytest.mark.slow
def test_check_cuts_a_run_between_steps(project):
    script(project, "step = jax.jit(train_step)\nwhile True:\n    params, value = step(params, x)")
    report = project.check("--steps", "5")
    assert (report["verdict"], report["complete"], report["steps"]) == ("same", False, 5)


PAIR = """
if os.environ.get("OLD_KEYS"):
    jax.config.update("jax_threefry_partitionable", False)
dtype = os.environ.get("DTYPE", float)

@jax.jit
def model(key, w, x):
    hidden = (x.astype(dtype) @ w.astype(dtype)).astype(float)
    noise = jax.random.uniform(key, w.shape[1:], "float32")
    return hidden * 1.3 + noise

w = jnp.asarray(np.random.default_rng(1).normal(size=(4, 30)))
print(model(jax.random.key(2), w, jnp.asarray(x)))
"""


@pytest.mark.parametrize(
    ("change", "kind", "grade", "line"),
    [
        ("DTYPE=bfloat16", "precision", "reduced-precision", "hidden ="),
        pytest.param("JAX_ENABLE_X64=1", "precision", "reduced-precision", "w = jnp", marks=pytest.mark.slow),
        pytest.param("OLD_KEYS=1", "input", None, "noise =", marks=pytest.mark.slow),
        pytest.param("JAX_THREEFRY_PARTITIONABLE=0", "input", None, "noise =", marks=pytest.mark.slow),
        pytest.param("JAX_DISABLE_JIT=1", "backend", "rounding", "print(model", marks=pytest.mark.slow),
    ],
)
def test_compare_tells_the_kind_and_the_line(project, change, kind, grade, line):
    script(project, PAIR)
    report = project.compare(f"--b {change}")
    assert causes(report) == {(kind, "main.py", project.line_of(line))}
    assert (report["numerics"] or {}).get("class") == grade


@pytest.mark.slow
def test_training_on_another_batch_size_is_no_wrong_kernel(project):
    script(
        project,
        """
        step = jax.jit(train_step)
        for _ in range(3):
            params, value = step(params, x[: int(os.environ.get("SIZE", 8))])
        """,
    )
    report = project.compare("--b SIZE=4")
    assert [cause["kind"] for cause in report["causes"]] == ["batch-size"]
    assert (report["numerics"] or {}).get("class") != "defect"


def test_diff_locates_other_draws_and_blames_the_flag_that_changes_them(project):
    script(project, PAIR)
    project.record("a")
    project.record("b", OLD_KEYS="1")
    report = project.report("diff", "a", "b")
    likeliest = report["suspicions"][0]

    assert (report["exit_code"], report["first_difference"]["line"]) == (1, project.line_of("noise ="))
    assert likeliest["support"] == "likely" and "threefry_partitionable" in str(likeliest["fact"])


def test_another_seed_rekeys_every_kind_of_integer_alike(project):
    project.write("""
        import jax, numpy as np
        made = [jax.random.key(7), jax.random.key(np.int64(7)), jax.jit(jax.random.key)(7), jax.random.key(8)]
        print([jax.random.PRNGKey(7).tolist(), *(jax.random.key_data(key).tolist() for key in made)])
    """)
    assert json.loads(project.run()) == [[0, 7]] * 4 + [[0, 8]]
    *sevens, eight = json.loads(project.run("--seed", "3"))
    assert sevens == sevens[:1] * 4 and sevens[0] not in ([0, 7], eight)


def test_settings_hold_against_the_script_and_its_flags_stay(project):
    project.write("""
        import os, sys
        os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=3 --xla_dump_to=private --xla_cpu_ftz=true"
        import jax
        jax.config.update("jax_default_matmul_precision", "bfloat16")
        with jax.default_matmul_precision("bfloat16"):
            print(jax.config.jax_default_matmul_precision, len(jax.devices("gpu")), os.environ["PJRT_NPROC"])
        x = jax.numpy.linspace(0, 1, 999)
        print(bool((jax.jit(lambda x: x * 1.3 + 0.1)(x) == x * 1.3 + 0.1).all()))
        print([name for name in ("torch", "tensorflow", "keras", "flax") if name in sys.modules])
    """)
    settings = ("tf32=off", "device=cpu", "threads=1", "cpu_isa=baseline", "onednn=off")
    options = [word for setting in settings for word in ("--set", setting)]
    done = project.samebits("record", "-o", "a", "--mode", "repeatable", *options, "python", "main.py")
    held, is_unfused, imported = done.stdout.splitlines()
    assert (held, imported) == ("highest 3 1", "[]")
    assert is_unfused == "True" or platform.machine() != "x86_64"
    for said in (
        "overrides what main.py:4 sets",
        "overrides what main.py:5 sets",
        "onednn=off has no effect",
    ):
        assert done.stderr.count(said) == 1
    assert "cudnn_benchmark" not in done.stderr
    kept = b"".join(path.read_bytes() for path in (project.folder / "a").rglob("*.*"))
    assert b"xla_cpu_ftz" in kept and b"private" not in kept


def test_an_idle_jax_starts_nothing_and_says_nothing(project):
    project.write("""
        import jax
        from jax._src import xla_bridge
        print(xla_bridge.backends_are_initialized())
    """)
    done = project.samebits("record", "-o", "a", "--set", "onednn=off", "python", "main.py")
    assert done.stdout == "False\n" and "JAX" not in done.stderr


def test_the_gpu_options_exist_and_a_seed_block_rekeys_only_within(project):
    project.write("""
        import jax, samebits
        from samebits.frameworks.jax.flags import GPU_OPTIONS
        options = {flag: values["on"] for flag, values in GPU_OPTIONS.values()}
        print(jax.jit(lambda x: x + 1, compiler_options=options)(1))
        with samebits.seed(5):
            inside = jax.random.PRNGKey(7).tolist()
        print(inside == [0, 7], jax.random.PRNGKey(7).tolist())
    """)
    assert project.output("python", "main.py").splitlines() == ["2", "False [0, 7]"]


def test_check_leaves_orbax_checkpoints_as_they_were(project):
    project.write("""
        import os, sys
        import numpy as np, orbax.checkpoint as ocp
        state = {"w": np.ones(3) * len(sys.argv)}
        with ocp.StandardCheckpointer() as checkpointer:
            checkpointer.save(os.path.abspath("last"), state, force=True)
        with ocp.CheckpointManager(os.path.abspath("all"), options=ocp.CheckpointManagerOptions(max_to_keep=1)) as manager:
            manager.save((manager.latest_step() or 0) + 1, args=ocp.args.StandardSave(state))
    """)
    project.output("python", "main.py", "earlier")
    before = project.files()
    assert project.check()["verdict"] == "same"
    assert project.files() == before


def test_what_orbax_v1_saves_is_an_outcome(project):
    project.write("""
        import os, numpy as np
        from orbax.checkpoint import v1 as ocp
        state = {"w": np.random.rand(3)}  # cause: unseeded-rng
        ocp.save(os.path.abspath("last"), state, overwrite=True)
    """)
    project.output("python", "main.py")
    before = project.files()

    assert causes(project.check()) == project.marked()
    assert project.files() == before


def test_the_ops_of_keras_point_at_their_layers(project):
    project.write("""
        import keras, numpy as np
        keras.utils.set_random_seed(0)
        hidden = keras.layers.Dense(4, name="hidden")
        head = keras.layers.Dense(1, name="head")
        model = keras.Sequential([keras.Input((3,)), hidden, head])
        model.compile("sgd", "mse")
        model.fit(np.ones((4, 3)), np.ones(4), batch_size=2, verbose=0)
    """)
    recording, _ = recorded(project, "a", KERAS_BACKEND="jax")
    steps = [outcome for outcome in recording.outcomes if outcome.is_change]
    assert len(steps) == 2 and any(part.producer is not None for part in steps[0].parts)
    places = [op.place for op in recording.processes["main"].ops if op.place.op == "dot_general"]
    assert {(place.site.line, place.module.rpartition("/")[2], place.backward) for place in places} == {
        (project.line_of(f"{name} ="), name, backward)
        for name in ("hidden", "head")
        for backward in (False, True)
    }


@pytest.mark.slow
@pytest.mark.parametrize("style", ["jit with donation", "eager"])
def test_drift_moves_the_weights_that_training_goes_on_with(project, style):
    script(project, STYLES[style][0].replace("range(4)", "range(20)"))
    report = project.report("drift", "--", "python", "main.py")
    gaps = report["courses"][0]["overall"]
    assert len(gaps) == 20 and all(0 < gap < 1e-6 for gap in gaps)


@pytest.mark.gpu
def test_repeatable_makes_a_scatter_on_the_gpu_repeat(project):
    project.write("""
        import jax
        values = jax.random.normal(jax.random.key(0), (1 << 22,))
        assert values.device.platform == "gpu"
        print(jax.numpy.zeros(4).at[jax.numpy.arange(1 << 22) % 4].add(values).tobytes().hex())
    """)
    assert len({project.run() for _ in range(3)}) == 1


def test_a_timer_in_a_table_of_losses_and_an_excluded_line_are_no_results(project):
    project.write(
        """
        import time, jax, jax.numpy as jnp, numpy as np
        x = jax.random.normal(jax.random.key(1), (64, 16))
        @jax.jit
        def step(w):
            loss, gradient = jax.value_and_grad(lambda w: jnp.mean((x @ w - 1) ** 2))(w)
            return w - 0.1 * gradient, loss
        w, history = jnp.zeros(16), []
        for _ in range(5):
            began = time.perf_counter()
            w, loss = step(w)
            history.append((loss, time.perf_counter() - began))
        print(jnp.array(history).mean(0))
        print(jnp.round((x @ w)[np.random.choice(64, 3)], 2))
        """
    )

    assert project.check("--ignore-line", "main.py:13")["verdict"] == "same"

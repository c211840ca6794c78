"""Portable mode and recording on a CUDA device, against the CPU. `make test-gpu` runs these."""

from pathlib import Path

import pytest

pytestmark = pytest.mark.gpu

HERE = Path(__file__).parent
WORKLOADS = "python", str(HERE.parent / "benchmarks" / "workloads.py")
ANSWERS = dict(map(str.split, (HERE / "portable_answers.txt").read_text().splitlines()))
PORTABLE = "samebits", "run", "--mode=portable", "--set=threads=2"


@pytest.mark.parametrize("name", ["mlp", "cnn", "gpt"])
def test_training_ends_with_the_cpus_weights(project, name):
    cpu, gpu = (
        project.output(*PORTABLE, *WORKLOADS, name, "4", DEVICE=device).split()[-1]
        for device in ("cpu", "cuda")
    )

    assert cpu == gpu


@pytest.mark.parametrize(
    "family", [family for family in ANSWERS if family not in ("projections", "autocast")]
)
def test_the_gpu_gives_the_known_answers(project, family):
    assert project.output(*PORTABLE, "python", str(HERE / "portable_answers.py"), family, "cuda").split() == [
        family,
        ANSWERS[family],
    ]


@pytest.mark.parametrize(
    "sizes",
    [(1, 17, 700, 33), (3, 1030, 300, 1100), (1, 2100, 260, 4000), (1, 300, 200_000, 190), (2, 1, 9000, 1)],
    ids=str,
)
def test_every_plan_of_a_product_gives_the_cpus_bits(project, sizes):
    project.write(f"""
        from product_plans import *
        for dtype in (torch.float32, torch.float64):
            all_factors = list(layouts(*{sizes}, dtype))
            expected = product_bits(*all_factors[0])
            for factors in all_factors:
                assert product_bits(*(t.cuda() for t in factors)).equal(expected), [t.stride() for t in factors]
        """)

    project.output("python", "main.py", PYTHONPATH=str(HERE))


def test_generators_optimizers_and_host_scalars_of_a_gpu(project):
    project.write("""
        import pytest, torch, samebits

        def results(device, **way):
            torch.manual_seed(0)
            own = torch.Generator(device).manual_seed(5)
            first, state = torch.randn(99, device=device, generator=own), own.get_state()
            second = torch.randn(99, device=device, generator=own)
            assert torch.randn(99, device=device, generator=own.set_state(state)).equal(second)
            weight = torch.nn.Parameter(first * torch.tensor(0.3) / 7)
            optimizer = torch.optim.AdamW([weight], **way)
            for _ in range(3):
                (weight * second).sin().sum().backward()
                torch.nn.utils.clip_grad_norm_([weight], 0.1)
                optimizer.step()
            return [t.tolist() for t in (weight, second // 0.1, *torch._foreach_exp([first, second]))]

        assert results("cpu") == results("cuda") == results("cuda", fused=True)
        for refused in (torch.linalg.matrix_exp, torch.histc):
            with pytest.raises(samebits.UnportableError):
                refused(torch.ones(3, 3, device="cuda"))
        with pytest.raises(RuntimeError, match="same device"):
            torch.ones(3, device="cuda") + torch.ones(3)
        """)

    project.output(*PORTABLE, "python", "main.py")


def test_recordings_of_a_cpu_and_a_gpu_agree_at_every_step(project):
    for device in ("cpu", "cuda"):
        done = project.samebits(
            "record", "-o", device, "--mode=portable", "--ops=none", *WORKLOADS, "mlp", "30", DEVICE=device
        )
        assert done.returncode == 0 and "copies tensors" not in done.stderr, done.stderr

    assert project.report("diff", "cpu", "cuda")["verdict"] == "same"


def test_recording_ops_waits_for_none(project):
    project.write("""
        import torch
        model, x = torch.nn.Sequential(torch.nn.Linear(999, 999), torch.nn.LayerNorm(999)).cuda(), torch.ones(64, 999, device="cuda")
        optimizer = torch.optim.Adam(model.parameters())
        for step in range(9):
            torch.cuda.set_sync_debug_mode("error" if 4 <= step < 8 else "default")
            model(x).sin().mean().backward()
            optimizer.step()
        """)
    done = project.samebits("record", "-o", "recording", "--ops=all", "python", "main.py")

    assert (
        done.returncode == 0
        and "recording stopped" not in done.stderr
        and "copies tensors" not in done.stderr
    ), done.stderr


LSTMS = {
    "jax": """
        import jax, jax.numpy as jnp, numpy as np
        assert jax.default_backend() == "gpu"
        tokens = np.random.default_rng(0).integers(9, size=(50, 512))
        weights = [jnp.asarray(np.random.normal(0, 0.1, shape), jnp.float32) for shape in ((9, 128), (32, 128))]  # cause: unseeded-rng

        def loss(weights):
            def cell(state, x):
                i, f, g, o = jnp.split(x + state[0] @ weights[1], 4, -1)
                c = jax.nn.sigmoid(f) * state[1] + jax.nn.sigmoid(i) * jnp.tanh(g)
                return (jax.nn.sigmoid(o) * jnp.tanh(c), c), c
            return ((jax.lax.scan(cell, (jnp.zeros((512, 32)),) * 2, weights[0][tokens])[1] - 1) ** 2).mean()

        step = jax.jit(lambda weights: [w - 0.1 * g for w, g in zip(weights, jax.grad(loss)(weights))])
        for _ in range(5):
            weights = step(weights)
        print(np.asarray(weights[0]).tobytes().hex())
        """,
    "keras": """
        import keras, numpy as np
        tokens = np.random.default_rng(0).integers(9, size=(256, 50))
        model = keras.Sequential([keras.layers.Embedding(9, 16), keras.layers.LSTM(32), keras.layers.Dense(1)])  # cause: unseeded-rng
        model.compile("adam", "mse")
        model.fit(tokens, tokens.mean(1), batch_size=64, shuffle=False, verbose=0)
        print(model.get_weights()[0].tobytes().hex())
        """,
}


@pytest.mark.parametrize("framework", LSTMS)
def test_check_and_run_on_an_lstm(project, framework):
    if project.call("python", "-c", f"import {framework}").returncode:
        pytest.skip(f"{framework} is not installed")
    project.write(LSTMS[framework])
    project.environment["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # Other tests share the card.
    report = project.check()

    assert {(cause["kind"], cause["file"], cause["line"]) for cause in report["causes"]} >= project.marked()
    assert project.run() == project.run()

"""torch.compile, mixed precision and the other things that real training loops do."""

import shutil

import pytest
from conftest import causes

from samebits.recording.reader import Recording

COMPILED = """
    import torch, toy
    from torch import nn
    from torch._dynamo.utils import counters
    from torch.utils.checkpoint import checkpoint

    class Net(nn.Module):
        def __init__(self, way):
            super().__init__()
            self.way, self.layers = way, nn.ModuleList([nn.Linear(4, 4), nn.Dropout(), nn.Linear(4, 1)])

        def forward(self, x):
            if self.way == "cond":
                x = torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x.cos(), (x,))
            for layer in self.layers:
                x = checkpoint(layer, x, use_reentrant=False) if self.way == "checkpoint" else layer(x)
            return x * 2 if self.way == "break" and x.sum().item() > 0 else x

    def counting(graph, inputs):
        compiled = torch._dynamo.lookup_backend("aot_eager")(graph, inputs)
        return lambda *args: sizes.append(len(graph.graph.nodes)) or compiled(*args)

    for way in ("cond", "checkpoint", "break", "optimizer", "step"):
        torch._dynamo.reset(), counters.clear(), torch.manual_seed(0)
        net, sizes = Net(way), []
        optimizer = torch.optim.SGD(net.parameters(), lr=0.1, momentum=0.9)
        model = net if way in ("optimizer", "step") else torch.compile(net, backend=counting, fullgraph=way != "break")
        update = torch.compile(optimizer.step, backend=counting) if way == "optimizer" else optimizer.step

        def step(x):
            with torch.autocast("cpu"):
                model(x).square().mean().backward()
            update()
            optimizer.zero_grad()

        run = torch.compile(step, backend=counting) if way == "step" else step
        for x in toy.data()[0].split(8):
            run(x)
        assert len(sizes) >= 4
        print(way, toy.digest(net), counters["stats"]["unique_graphs"], sizes)
    """

MIXED = """
    import os, random, torch, toy
    from torch.utils.checkpoint import checkpoint

    maker, critic = toy.model(0), toy.model(1)
    optimizers = torch.optim.AdamW(maker.parameters()), torch.optim.SGD(critic.parameters(), lr=0.01)
    scaler = torch.amp.GradScaler("cpu", init_scale=2.0**18)  # The first steps overflow, and are skipped.
    x, y = toy.data()
    for epoch in range(12):
        for part, target in zip(x.split(8), y.split(8)):
            if epoch == 10 and "FAULT" in os.environ:
                target = target + random.random()  # cause: unseeded-rng
            with torch.autocast("cpu", torch.float16):
                made = checkpoint(maker, part.requires_grad_(), use_reentrant=epoch % 2 == 0)
                loss = (made - target).square().mean() + critic(part).square().mean()
            scaler.scale(loss / 4).backward()
        for optimizer in optimizers:
            scaler.step(optimizer)
            optimizer.zero_grad()
        scaler.update()
    print(toy.digest(maker), toy.digest(critic), scaler.get_scale() < 2**18)
    """


def test_recording_changes_neither_what_is_compiled_nor_its_bits_and_sees_every_step(project):
    project.write(COMPILED)
    plain = project.output("python", "main.py")

    assert project.record("ops", "--ops", "all") == plain
    assert sum(outcome.kind == "step" for outcome in Recording(project.folder / "ops").outcomes) == 5 * 4
    project.write("exec python main.py > $LOG", "run.sh")
    log = project.folder.parent / "log"
    assert project.check(command=("sh", "run.sh"), LOG=str(log))["steps"] == 5 * 4
    assert log.read_text() == plain


def test_a_compiled_function_stands_in_for_the_model_that_it_calls(project):
    project.write("""
        import torch, toy

        net = toy.model().eval()
        torch.seed()

        @torch.compile(backend="eager", fullgraph=True)
        def generate(x):
            return net(x) + torch.randn(1)

        with torch.no_grad():
            net(toy.data()[0])
            print(torch.compile(generate, backend="eager")(toy.data()[0]).sum())
        """)
    project.record("a")
    project.record("b")

    assert project.report("diff", "a", "b")["first_difference"]["outcome"] == "output of generate"


def test_numpy_draws_that_the_compiler_takes_over_follow_pytorchs_seed(project):
    project.write("""
        import numpy as np, torch, toy

        @torch.compile(backend="eager", fullgraph=True)
        def noisy(x):
            return x + torch.from_numpy(np.random.normal(size=4)).float()

        net, (x, y) = toy.model(), toy.data()
        torch.manual_seed(0)
        toy.train(net, [(noisy(x), y) for _ in range(3)])
        """)

    assert project.check()["verdict"] == "same"


@pytest.mark.skipif(not shutil.which("g++"), reason="Inductor needs a C++ compiler")
def test_an_unseeded_draw_in_inductors_code_is_proven_and_cured(project, tmp_path):
    project.write("""
        import torch, toy

        net = torch.nn.Linear(4, 1, bias=False)
        net.weight.data.fill_(1)
        noisy = torch.compile(lambda x: x + torch.randn_like(x))  # cause: unseeded-rng
        x, y = toy.data()
        toy.train(net, [(noisy(x), y) for _ in range(4)])
        """)

    report = project.check(TORCHINDUCTOR_CACHE_DIR=str(tmp_path / "cache"))

    assert causes(report) == project.marked()
    assert report["causes"][0]["proven"] and report["repeat_command"]
    assert not any(
        (found["kind"], found["file"], found["line"]) in causes(report) for found in report["harmless"]
    )


def test_scaled_accumulated_and_checkpointed_steps_of_two_optimizers(project):
    project.write(MIXED)
    plain = project.output("python", "main.py")

    assert plain.endswith("True\n") and project.record("ops", "--ops", "all") == plain
    steps = [o.name for o in Recording(project.folder / "ops").outcomes if o.kind == "step"]
    assert set(steps) == {"AdamW.step", "SGD.step"} and len(steps) < 24
    assert project.check()["verdict"] == "same"
    report = project.check(FAULT="1")
    assert causes(report) == project.marked()
    assert report["first_difference"]["step"] == len(steps) - 4

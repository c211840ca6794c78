"""`samebits transfers`: its report, its limits, and `--fix`."""

import json
import os
import signal
import sys
from pathlib import Path

import pytest
from conftest import wait_until
from hypothesis import given
from hypothesis import strategies as st

from samebits.recording.events import Act, Beat, Cost
from samebits.report import terminal, views
from samebits.report.transfers import Finding, Transfers
from samebits.transfers.cadence import Cadence

EXAMPLE = (Path(__file__).parents[1] / "examples/denoise.py").read_text()
WASTEFUL = """
    import pathlib, time, torch
    edited = "device" + "=" in pathlib.Path(__file__).read_text()
    weight = torch.ones(4).cuda().requires_grad_()
    for _ in range(5):
        scale = torch.ones(4).cuda()
        {}
        (weight * scale).square().sum().backward()
        weight.data -= 0.1 * weight.grad
    """


@pytest.fixture(autouse=True)
def one_thread(project):
    project.environment["OMP_NUM_THREADS"] = "1"  # Threads that spin make a busy machine crawl.


def audit(project, *options, command=("python", "main.py")):
    return project.report("transfers", "--simulate", *options, "--", *command)


def rules(report):
    return {finding["rule"]: finding for finding in report["findings"]}


def test_fix_rewrites_what_is_safe_and_suggests_the_rest(project):
    script = project.write(EXAMPLE)
    done = project.samebits(
        "transfers", "--simulate", "--fix", "--steps", "12", "--json", "report.json", "python", "main.py"
    )
    report = json.loads((project.folder / "report.json").read_text())

    assert done.returncode == 1
    assert script.read_text() == EXAMPLE.replace("shape).to(error.device)", "shape, device=error.device)")
    assert report["fix"]["before"] == {"count_per_step": 4, "bytes_per_step": 2 * 196608 + 13}
    assert report["fix"]["after"] == {"count_per_step": 3, "bytes_per_step": 196608 + 13}
    assert list(rules(report))[:4] == ["host-random", "host-constant", "scalar-read", "batch"]
    assert all(finding["seconds_per_step"] is None for finding in report["findings"])
    for said in ("outcomes are the same through step 11", "persistent=False", "simulated", "no times"):
        assert said in done.stdout


def test_the_example_has_no_waste_afterwards(project):
    project.write(EXAMPLE)
    report = audit(project, command=("python", "main.py", "--after"))

    assert (report["exit_code"], set(rules(report))) == (0, {"batch", "occasional", "set-up"})


@pytest.mark.parametrize(
    ("line", "reason"),
    [("scale = scale + edited", "weights changed"), ("assert not edited", "failed with exit code 1")],
)
def test_fix_undoes_an_edit_that_does_harm(project, line, reason):
    before = project.write(WASTEFUL.format(line)).read_bytes()
    report = audit(project, "--fix")

    assert not report["fix"]["kept"] and reason in report["fix"]["summary"]
    assert (project.folder / "main.py").read_bytes() == before and report["exit_code"] == 1


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_fix_undoes_its_edit_when_it_is_ended(project, ending):
    script = project.write(WASTEFUL.format("edited and (open('waiting', 'w'), time.sleep(60))"))
    before = script.read_bytes()
    words = sys.executable, "-m", "samebits", "transfers", "--simulate", "--fix", "python", "main.py"
    with project.start(*words) as process:
        wait_until((project.folder / "waiting").exists)
        assert script.read_bytes() != before
        process.send_signal(ending)
        process.communicate()
    if ending == signal.SIGKILL:
        project.output("samebits", "run", "python", "-c", "pass")

    assert script.read_bytes() == before


def test_the_advice_on_a_batch_is_what_its_mover_offers_and_following_it_ends_the_note(project):
    project.write(
        """
        import lightning, torch
        from accelerate import Accelerator, DataLoaderConfiguration
        from torch.utils.data import DataLoader
        from transformers import BatchEncoding, Trainer, TrainingArguments
        class Net(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.layer = torch.nn.Linear(4, 1)
            def forward(self, x):
                return {"loss": self.layer(x).square().mean()}
            def training_step(self, batch):
                return self(**batch)
            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters(), 0.1)
        def loop(batches):
            net = Net().cuda()
            optimizer = net.configure_optimizers()
            for batch in batches:
                net(**batch)["loss"].backward(), optimizer.step()
        rows = [{"x": x} for x in torch.randn(16, 4)]
        plain, pinned = DataLoader(rows), DataLoader(rows, pin_memory=True)
        small = {"per_device_train_batch_size": 1, "num_train_epochs": 1, "save_strategy": "no"}
        fit = lambda: lightning.Trainer(max_epochs=1, logger=False, enable_checkpointing=False).fit
        train = lambda **more: Trainer(Net(), TrainingArguments("out", **small, **more), train_dataset=rows).train
        prepare = lambda loader, **more: Accelerator(**more).prepare(loader)
        fit()(Net(), plain)  # use DataLoader(..., pin_memory=True)
        fit()(Net(), pinned)
        loop(BatchEncoding(batch).to("cuda") for batch in pinned)  # use batch.to(device, non_blocking=True)
        loop(BatchEncoding(batch).to("cuda", non_blocking=True) for batch in pinned)
        loop(batch for batch in prepare(pinned))  # use Accelerator(dataloader_config=DataLoaderConfiguration(non_blocking=True))
        loop(batch for batch in prepare(pinned, dataloader_config=DataLoaderConfiguration(non_blocking=True)))
        train()()  # use TrainingArguments(accelerator_config={"non_blocking": True})
        train(accelerator_config={"non_blocking": True})()
        """
    )
    lines = enumerate((project.folder / "main.py").read_text().splitlines(), 1)
    notes = [finding for finding in audit(project)["findings"] if finding["rule"] == "unpinned-batch"]

    assert {note["line"]: note["fix"] for note in notes} == {
        number: line.partition("  # ")[2] for number, line in lines if "  # " in line
    }


def test_an_endless_job_is_cut_and_gets_its_notes(project):
    project.write(
        """
        import itertools, os, time, torch
        class Slow(torch.utils.data.IterableDataset):
            def __iter__(self):
                return (time.sleep(0.05) or torch.rand(4) for _ in itertools.count())
        torch.set_num_threads(os.cpu_count() + 1)
        net = torch.nn.Linear(4, 1).cuda()
        for batch in torch.utils.data.DataLoader(Slow()):
            shift = torch.zeros(4)
            net(batch.cuda() + shift.cuda())
            open("log.txt", "a").write("step")
        """
    )
    files = project.files()
    report = audit(project, "--steps", "15")

    assert (report["steps"], report["complete"], report["counted_by"]) == (15, False, "call")
    assert {"loader-wait", "cpu-threads", "unpinned-batch", "batch"} < set(rules(report))
    assert (rules(report)["host-factory"]["line"], rules(report)["host-factory"]["made_at"]) == (
        9,
        "main.py:8",
    )
    assert project.files() == files


@pytest.mark.parametrize(
    ("script", "code", "said"),
    [
        ("import toy, torch; torch.ones(1).cuda(); toy.fit()", 3, "use no CUDA device"),
        ("import torch; print(torch.ones(3).cuda().sum().item())", 3, "No loop was seen"),
        ("import jax", 2, "for PyTorch only, and the command uses JAX"),
        ("import torch; torch.ones(3) + torch.ones(3).cuda()", 2, "refuses what CUDA refuses"),
    ],
)
def test_what_was_not_audited_gets_no_all_clear(project, script, code, said):
    project.write(script)
    report = audit(project)

    assert report["exit_code"] == code and said in " ".join([report["summary"], *report["notes"]])


@pytest.mark.slow
def test_an_endless_job_of_another_framework_is_ended(project):
    project.write("import jax, time\nwhile True: print(time.sleep(0.5))")

    assert "for PyTorch only" in audit(project)["summary"]


def test_times_and_utilisation_are_reported_unless_the_gpu_is_simulated(project):
    """The launcher is kept from learning of the simulation, and asks a mock for the GPU's load."""
    project.write("#!/bin/sh\necho '35 %'\n", "bin/nvidia-smi").chmod(0o755)
    project.write(WASTEFUL.format("time.sleep(0.3)"))
    project.write(
        """
        from samebits.cli import main
        from samebits.recording.reader import Recording
        Recording.clues = lambda self, *kinds: iter(())
        main()
        """,
        "launcher.py",
    )
    path = os.pathsep.join([str(project.folder / "bin"), project.environment["PATH"]])
    words = "launcher.py", "transfers", "--simulate", "--json", "report.json", "python", "main.py"
    done = project.call("python", *words, PATH=path)
    report = json.loads((project.folder / "report.json").read_text())

    assert rules(report)["host-factory"]["seconds_per_step"] > 0
    assert report["utilisation"]["gpu"] == pytest.approx(0.35) and "35% busy" in done.stdout


def test_large_counts_and_times_have_no_exponent():
    amounts = {"rule": "", "message": "", "kind": "upload", "count_per_step": 12345, "seconds_per_step": 1.5}
    findings = [Finding(**amounts, avoidable=True, fix="move it once"), Finding(**amounts)]
    result = Transfers(verdict="differs", summary="", simulated=False, findings=findings)
    shown = terminal.render(views.blocks(result)).plain

    assert shown.count("12,345") == shown.count("1,500 ms") == 2


@pytest.mark.gpu
def test_a_real_gpu_adds_times_and_utilisation(project):
    project.write(EXAMPLE)
    report = project.report("transfers", "python", "main.py")

    assert not report["simulated"] and report["utilisation"]["cpu"] > 0
    assert all(rules(report)[rule]["seconds_per_step"] > 0 for rule in ("host-random", "scalar-read"))
    assert project.report("transfers", "--fix", "python", "main.py")["fix"]["kept"]


@given(st.integers(12, 60), st.integers(1, 4), st.integers(1, 20), st.integers(0, 19))
def test_only_what_happens_in_every_step_is_regular(steps, accumulated, period, phase):
    beats, costs = [], []
    for step in range(steps):
        kinds = [*["call", "backward"] * accumulated, "optimizer"]
        beats += [Beat(kind, len(kind), [], 0.0, 0.0, 1, 0, True) for kind in kinds]
        if (step + phase) % period == 0:
            costs.append((len(beats), Cost(Act("download", "item", (), None), (), count=1)))

    assert bool(Cadence(beats).clocks_of(costs)) == (period == 1)

"""`compare` claims only what its launches showed, and names a layer only if the recordings do."""

import pytest
from conftest import LOOPBACK, causes
from hypothesis import given
from hypothesis import strategies as st

from samebits.diagnosis.contrast.examination import Examination
from samebits.diagnosis.contrast.magnitude import measure_magnitude
from samebits.diagnosis.matching import Difference
from samebits.diagnosis.sides.setup import label_of
from samebits.recording.events import Outcome, Part
from samebits.recording.reader import Process, Recording

ACCUMULATION = """
    import sys, torch
    count, divisor = int(sys.argv[2]), int(sys.argv[3])
    torch.manual_seed(0)
    net, x, y = torch.nn.Linear(64, 4), torch.randn(32, 64), torch.randn(32, 4)
    optimizer = torch.optim.SGD(net.parameters(), 1e-3)
    for x_chunk, y_chunk in zip(x.chunk(count), y.chunk(count)):
        (torch.nn.functional.mse_loss(net(x_chunk), y_chunk) / divisor).backward()
    optimizer.step()
    """


def get_explanation(report):
    return " ".join(sentence for cause in report["causes"] for sentence in cause["explanation"])


def test_a_scaled_gradient_gets_its_ratio_and_no_mechanism(project):
    project.write(ACCUMULATION)
    command = "python", "main.py", "--accumulate", "1", "1"
    report = project.compare("--b-command", "python main.py --accumulate 4 1", command=command)
    (cause,) = report["causes"]

    assert (cause["kind"], cause["proven"], report["numerics"]) == ("unknown", False, None)
    assert "gradients of step 0 are 4.00 times as large on side B" in get_explanation(report)
    assert "matched" not in get_explanation(report)
    assert report["sides"] == [f"python main.py --accumulate {count} ..." for count in (1, 4)]


def test_a_halved_ddp_gradient_is_no_defect(project):
    project.write(
        """
        import os, tempfile, torch, toy
        def train(rank, store):
            torch.distributed.init_process_group("gloo", init_method=store, rank=rank, world_size=2)
            net = torch.nn.parallel.DistributedDataParallel(toy.model())
            optimizer = torch.optim.SGD(net.parameters(), 0.01)
            x, y = (tensor.chunk(2)[rank] if os.environ["SHARD"] == "1" else tensor for tensor in toy.data())
            (net(x) - y).square().sum().backward()
            optimizer.step()
        with tempfile.TemporaryDirectory() as directory:
            torch.multiprocessing.start_processes(train, (f"file://{directory}/store",), 2, start_method="fork")
        """
    )
    report = project.compare("--a SHARD=0 --b SHARD=1", **LOOPBACK)
    (cause,) = report["causes"]

    assert cause["kind"] in ("unknown", "input") and not cause["proven"] and report["numerics"] is None
    assert "0.500 times as large on side B" in get_explanation(report)


def test_outputs_that_depend_on_the_rest_of_the_batch_are_not_rounding(project):
    project.write(
        """
        import os, torch
        torch.manual_seed(0)
        net = torch.nn.Sequential(torch.nn.Linear(512, 128), torch.nn.Softmax(dim=0)).eval()
        for batch in torch.randn(16, 512).split(int(os.environ["BATCH"])):
            net(batch)
        """
    )
    report = project.compare("--a BATCH=2 --b BATCH=16")

    assert {kind for kind, _, _ in causes(report)} <= {"unknown", "input"} and report["numerics"] is None
    assert [cause["proven"] for cause in report["causes"]] == [False]


def test_an_equal_branch_does_not_hide_the_first_differing_layer(project):
    project.write(
        """
        import torch
        from torch import nn
        class Denoiser(nn.Module):
            def __init__(self):
                super().__init__()
                self.stem, self.time_embedding, self.head = (nn.Linear(4, 4) for _ in range(3))
            def forward(self, noise):
                return self.head(self.stem(noise) + self.time_embedding(torch.ones(4)))
        torch.manual_seed(0)
        net = Denoiser().eval()
        torch.seed()
        print(net(torch.randn(4)).sum())
        """
    )

    assert project.check()["first_difference"]["module"] == "stem"


def test_no_layer_is_named_for_a_kernel_that_compiled_code_hides(project):
    project.write(
        """
        import os, torch, toy
        def backend(graph, inputs):
            def run(*arguments):
                for node in graph.graph.nodes:
                    if node.target is torch.tanh:
                        node.target = unrecorded_tanh
                return torch.fx.Interpreter(graph).run(*arguments)
            return run
        def unrecorded_tanh(x):
            with torch._C._DisableTorchDispatch():
                return x.tanh() * (1 + 2**-22)
        net = toy.model().eval()
        net = torch.compile(net, backend=backend) if os.environ["COMPILE"] == "1" else net
        with torch.no_grad():
            print(net(toy.data()[0]).sum())
        """
    )
    report = project.compare("--a COMPILE=0 --b COMPILE=1")
    first = report["first_difference"]

    assert (first["op"], first["module"], first["line"]) == ("Sequential", None, project.line_of("print"))
    assert (report["numerics"]["class"], report["numerics"]["module"], report["layers"]) == (
        "rounding",
        None,
        [],
    )


def make_recording(tmp_path, outcomes):
    recording = Recording(tmp_path)
    recording.processes["main"] = Process()
    recording.processes["main"].outcomes.extend(outcomes)
    return recording


def make_step(step, weights):
    return Outcome("step", "SGD.step", step, step, None, 0, 0.0, 0, weights, [], False)


@given(st.lists(st.floats(0.01, 1), min_size=3, max_size=9), st.sampled_from([-1, 0.25, 0.5, 1.1, 8]))
def test_the_ratio_of_two_updates_is_recovered_from_the_weights(tmp_path_factory, update, ratio):
    sides = [
        [make_step(0, [1.0] * len(update)), make_step(1, [1 + scale * value for value in update])]
        for scale in (1, ratio)
    ]
    recordings = tuple(make_recording(tmp_path_factory.mktemp("side"), side) for side in sides)
    magnitude = measure_magnitude(recordings, Difference("main", sides[0][1], sides[1][1]))

    assert magnitude.ratio == pytest.approx(ratio) and not magnitude.is_rounding_sized


@pytest.mark.parametrize(
    ("has_side_b", "expected"),
    [(True, "The difference shows in the file out.csv."), (False, "Only side A has the file out.csv.")],
)
def test_a_differing_file_gets_its_name_and_no_judgement(tmp_path, has_side_b, expected):
    a, b = (
        Outcome(
            "file", "out.csv", 0, 0, None, 0, 0.0, digest, [], [Part("id", "text", (), digest, b"x")], False
        )
        for digest in (1, 2)
    )
    recordings = make_recording(tmp_path, [a]), make_recording(tmp_path, [b])
    examination = Examination.of(*recordings, Difference("main", a, b if has_side_b else None))

    assert (examination.describe_size(), examination.judgement, examination.batches) == (
        [expected],
        None,
        None,
    )


@pytest.mark.parametrize(
    ("arguments", "other_arguments", "expected"),
    [
        ("--lr 0.1 --accumulate 4", "--lr 0.1", "--lr ... --accumulate 4"),
        ("--rows 1 --columns 2", "--rows 2 --columns 1", "--rows 1 --columns 2"),
        ("--dtype=bf16 model.depth=3", "--dtype=fp32 model.depth=2", "--dtype=bf16 model.depth=3"),
        ("--token abc", "--token xyz", "--token '***'"),
        ("--api-key=abc db.password=abc", "", "'--api-key=***' 'db.password=***'"),
        ("--url https://user:hunter2@host/a", "", "--url '***'"),
        ("--note hunter22", "--password hunter22", "--note '***'"),
    ],
)
def test_a_label_shows_the_differing_arguments_and_no_secret(arguments, other_arguments, expected):
    command, other_command = (["python", *words.split()] for words in (arguments, other_arguments))

    assert label_of({}, command, other_command) == f"python {expected}"

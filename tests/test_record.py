"""`samebits record`, and the format that it writes."""

import json
import struct

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from xxhash import xxh3_64_intdigest

from samebits.diagnosis.matching import compare
from samebits.diagnosis.origin import find_origin
from samebits.frameworks.torch.tensors import read
from samebits.recording.digest import floats, sample
from samebits.recording.events import Site
from samebits.recording.reader import Recording

NETWORK = """
    import hashlib, torch, toy
    from torch import nn
    torch.manual_seed(0)
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = nn.Sequential(nn.Conv1d(4, 8, 3, padding=1), nn.BatchNorm1d(8), nn.GELU(), nn.Dropout())
            self.rnn = nn.LSTM(8, 8, batch_first=True)
            self.attention = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 1)
        def forward(self, x):
            x = self.rnn(self.conv(x).transpose(1, 2))[0]
            return self.attention(x, src_key_padding_mask=torch.arange(6) >= torch.arange(2, 7)[:, None])
    net, x = Net(), torch.randn(5, 4, 6)
    optimizer = torch.optim.AdamW(net.parameters(), foreach=True)
    for step in range(5):
        optimizer.zero_grad()
        net(x).square().mean().backward()
        optimizer.step()
    with torch.inference_mode():
        print(toy.digest(net), hashlib.sha256(net.eval()(x).numpy().tobytes()).hexdigest())
    """


def record(project, name, *options, **variables):
    output = project.record(name, *options, **variables)
    return Recording(project.folder / name), output


def ops(process):
    return {(place.op, str(place.site), place.module, place.backward) for _, _, place, _ in process.ops}


def test_recording_changes_no_bit_and_two_recordings_agree_op_by_op(project):
    project.write(NETWORK)
    plain = project.output("python", "main.py")
    (one, printed), (other, _) = (
        record(project, "one", "--ops", "all"),
        record(project, "other", "--ops", "all"),
    )
    default, printed_by_default = record(project, "default")

    assert printed == printed_by_default == plain
    main = one.processes["main"]
    assert [op.digest for *_, op in main.ops] == [op.digest for *_, op in other.processes["main"].ops]
    assert not compare(one, default, ("exited", "exited")).differences
    assert {op.position for op in default.processes["main"].ops} == {0, 1, 2}
    assert ops(main) >= {
        ("convolution", "main.py:11", "conv.0", False),
        ("convolution_backward", "main.py:11", "conv.0", True),
        ("_foreach_addcdiv_", "main.py:18", None, False),
    }
    assert not any(op.place.op.startswith("empty") for op in main.ops)
    assert [o.kind for o in main.outcomes if o.kind != "final"] == ["step"] * 5 + ["output"]
    assert "conv.1.running_mean" in {part.name for part in main.outcomes[0].parts}
    assert len(main.outcomes[5].parts[0].whole) == 5 * 6 * 8 * 4


def test_recording_changes_no_bit_of_ops_whose_formula_depends_on_a_mode(project):
    project.write(
        """
        import hashlib, torch
        from torch.autograd import forward_ad
        torch.manual_seed(0)
        x = (torch.rand(32, 16) + 0.5).requires_grad_()
        (x.cumprod(1).sum() + x.prod(1).sum() + torch.linalg.svdvals(x).sum()).backward()
        with forward_ad.dual_level():
            dual = forward_ad.make_dual(x, torch.randn(32, 16))
            tangent = forward_ad.unpack_dual(torch.layer_norm(dual, [16]).prod(1)).tangent
        print(hashlib.md5(torch.cat([x.grad.flatten(), tangent]).detach().numpy().tobytes()).hexdigest())
        """
    )
    recording, printed = record(project, "recording")

    assert printed == project.output("python", "main.py")
    assert {"linalg_svdvals", "cumprod_backward", "cat"} <= {
        op for op, *_ in ops(recording.processes["main"])
    }


def test_the_origin_is_the_first_op_that_feeds_the_outcome(project):
    project.write(
        """
        import os, torch, toy
        shift = float(os.environ["SHIFT"])
        net = toy.model()
        x, y = toy.data()
        print((x + shift).sum())
        padded = x * shift
        padded.zero_()
        x = x + padded
        x = x - shift
        toy.train(net, [(x, y)] * 2)
        """
    )
    (a, _), (b, _) = record(project, "a", SHIFT="1"), record(project, "b", SHIFT="2")
    origin = find_origin(a, b, compare(a, b, ("exited", "exited")).first)

    assert (origin.place.op, origin.place.site) == ("sub", Site("main.py", 9))


def test_ops_are_recorded_in_threads_workers_and_children(project):
    project.write(
        """
        import threading, torch, toy
        class Rows(torch.utils.data.TensorDataset):
            def __getitem__(self, index):
                return self.tensors[0][index].erf(), self.tensors[1][index]
        def rank(number):
            toy.fit(scale=torch.ones(1).exp())
        if __name__ == "__main__":
            thread = threading.Thread(target=lambda: torch.ones(2).cosh())
            thread.start(), thread.join()
            toy.train(toy.model(), torch.utils.data.DataLoader(Rows(*toy.data()), 8, num_workers=2))
            torch.multiprocessing.start_processes(rank, start_method="fork")
            torch.multiprocessing.spawn(rank)
        """
    )
    processes = record(project, "recording", "--set", "threads=1")[0].processes

    roles = processes.keys() - {"main/worker0-server"}  # Python 3.14 starts workers through a forkserver.
    assert roles == {"main", "main/worker0", "main/worker1", "main/process0", "main/process1"}
    assert ("cosh", "main.py:8", None, False) in ops(processes["main"])
    assert ("erf", "main.py:4", None, False) in ops(processes["main/worker1"])
    for role in ("main/process0", "main/process1"):
        assert ("exp", "main.py:6", None, False) in ops(processes[role])
        assert processes[role].ended.steps == 8


def test_a_later_window_records_a_bypassed_node_at_its_forward_line(project):
    project.write(
        """
        import itertools, torch, toy
        net = toy.model()
        net.register_forward_hook(lambda module, inputs, output: output.expand(-1, 2).prod(1, keepdim=True))
        toy.train(net, itertools.repeat(toy.data()))
        """
    )
    main = record(project, "recording", "--ops", "4:6", "--steps", "9")[0].processes["main"]

    assert {op.position for op in main.ops} == {4, 5}
    assert (main.ended.cut, main.ended.steps) == ("steps", 9)
    assert ("prod_backward", "main.py:3", True) in {(op, site, back) for op, site, _, back in ops(main)}
    assert not main.notices


def test_the_window_of_inference_counts_calls_and_closes_inside_inference_mode(project):
    project.write(
        """
        import torch, toy
        net = toy.model().eval()
        with torch.inference_mode():
            for _ in range(6):
                net(toy.data()[0])
        print(net(toy.data()[0]).shape[0])
        """
    )
    recording, printed = record(project, "recording")

    assert printed == "32\n"
    assert {op.position for op in recording.processes["main"].ops} == {0, 1, 2}


def test_a_recording_has_a_header_holds_no_secret_and_is_never_overwritten(project):
    project.write("import samebits; samebits.mark('value', 1.5)")
    words = ["record", "-o", "recording", "python", "main.py", "--token", "hunter2"]
    first = project.samebits(*words, API_KEY="hunter2")
    before = project.files()
    second = project.samebits(*words)

    assert "holds samples of your data" in first.stderr
    assert json.loads((project.folder / "recording/manifest.json").read_text())["format"] == 2
    assert not any(b"hunter2" in path.read_bytes() for path in (project.folder / "recording").iterdir())
    assert second.returncode == 2 and project.files() == before


DTYPES = st.sampled_from(
    [torch.float32, torch.float64, torch.float16, torch.int64, torch.bool, torch.complex64]
)


@given(st.lists(st.integers(0, 5), max_size=4), DTYPES, st.randoms(use_true_random=False))
def test_a_digest_depends_on_values_and_places_and_not_on_strides(shape, dtype, random):
    axes = random.sample(range(len(shape)), len(shape))
    tensor = torch.arange(int(np.prod(shape))).reshape(shape).to(dtype).permute(axes)
    block = read(tensor)

    assert xxh3_64_intdigest(block.data) == xxh3_64_intdigest(tensor.numpy().tobytes())
    assert tuple(block.shape) == tuple(tensor.shape)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32, torch.float64])
def test_a_sample_holds_the_values(dtype):
    block = read(torch.arange(12.0).to(dtype))

    assert floats(sample(block.data, block.item_size), block.dtype) == [0, 3, 6, 9]


def test_tensors_without_values_are_skipped_and_others_left_resizable():
    freed, plain = torch.ones(10)[5:], torch.ones(3)
    freed.untyped_storage().resize_(0)

    assert read(freed) is None and read(torch.ones(3, device="meta")) is None
    assert bytes(read(torch.tensor([0.0, 2.0]).to_sparse()).data) == struct.pack("<fq", 2, 1)
    assert read(plain) and plain.resize_(100).shape == (100,)


def test_data_from_outside_is_not_fed_by_the_tensor_that_lay_at_its_address(project):
    project.write("""
        import numpy as np, torch
        for _ in range(20):
            torch.ones(3).sin()
            torch.from_numpy(np.ones(3)), torch.tensor(1.5)
        """)
    project.record("recording", "--ops=all")
    ops = Recording(project.folder / "recording").processes["main"].ops

    assert [op.feeds for op in ops if op.place.op == "lift_fresh"] == [[]] * 40

"""The simulated GPU, and the counts that the audit takes on it and on a real one."""

from collections import defaultdict

import pytest
import transfers_cases

BEHAVIOUR = """
    import copy, gc, io, pickle, threading
    import numpy as np, pytest, torch
    import torch.nn.functional as F
    from torch import nn

    x, host = torch.rand(4, 4, device="cuda"), torch.rand(4, 4)

    # Devices do not mix.
    for mixed in (
        lambda: x + host, lambda: torch.cat([x, host]), lambda: nn.Linear(4, 4)(x), lambda: host[x > 0],
        lambda: host.add_(x), lambda: x + torch.arange(4), lambda: x + torch.from_numpy(np.ones(4)),
        lambda: x + torch.zeros_like(x, device="cpu"), lambda: x + host.to("cuda:1"),
    ):
        with pytest.raises(RuntimeError, match="same device"):
            mixed()
    with pytest.raises(TypeError, match="can't convert cuda:0"):
        np.asarray(x)

    # Results lie where CUDA's do.
    saved = io.BytesIO()
    torch.save(x, saved), gc.collect()
    in_thread = []
    thread = threading.Thread(target=lambda: in_thread.append(host.cuda() + x))
    thread.start(), thread.join()
    with torch.device("cuda"):
        by_default = [nn.Linear(2, 2).weight, torch.tensor([1])]
    with torch.autocast("cuda"):
        assert ((x @ x).dtype, (x @ x).softmax(0).dtype) == (torch.float16, torch.float32)
        by_default.append(nn.LSTM(4, 4).cuda()(x)[0])
    for result in (
        *by_default, *in_thread, torch.load(io.BytesIO(saved.getvalue())), pickle.loads(pickle.dumps(x)),
        copy.deepcopy(nn.Parameter(x)), torch.where(x > 0, 1.0, 0.0), x.to_sparse().values(), torch.cov(x),
        torch.sparse_coo_tensor([[0]], [1.0], device="cuda"), torch.linspace(0, 1, 3, device=0),
        nn.LazyLinear(3).to(0)(x), nn.DataParallel(nn.Linear(4, 4))(host), torch.compile(torch.sin)(x),
        torch.func.vmap(torch.func.grad(lambda row: (row * host[0].to(row.device)).sum()))(x),
        F.ctc_loss(x[:, None].log_softmax(2), torch.ones(1, 2).long(), torch.tensor([4]), torch.tensor([2])),
    ):
        assert result.device == torch.device("cuda:0") and result.is_cuda and not result.is_cpu, result
    assert torch.load(io.BytesIO(saved.getvalue()), map_location="cpu").is_cpu and x.to("meta").is_meta
    assert "cuda:0" in repr(x) and isinstance(x, torch.cuda.FloatTensor) and x.get_device() == 0
    assert host.pin_memory().is_pinned() and torch.empty(1, pin_memory=True).is_pinned() and not host.is_pinned()
    packed = nn.utils.rnn.pack_padded_sequence(x[..., None], torch.tensor([1, 4, 2, 3]), enforce_sorted=False)
    assert packed.batch_sizes.is_cpu and nn.utils.rnn.pad_packed_sequence(nn.GRU(1, 2).cuda()(packed)[0])[0].is_cuda
    weight, scale = torch.ones(4, requires_grad=True), torch.ones((), requires_grad=True)
    (weight.cuda() * x * scale).sum().backward()
    assert weight.grad.is_cpu and scale.grad.is_cpu

    # The device has its own generator.
    torch.manual_seed(1)
    on_device, _, on_host = torch.rand(3, device="cuda"), F.dropout(x), torch.rand(3)
    torch.manual_seed(1)
    assert torch.equal(on_host, torch.rand(3)) and not torch.equal(on_host, on_device.cpu())
    with torch.random.fork_rng():
        torch.rand(3, device="cuda")
    assert torch.equal(on_device, torch.rand(3, device="cuda")) and torch.cuda.initial_seed() == 1
    assert torch.rand(1, device="cuda", generator=torch.Generator("cuda").manual_seed(2)).is_cuda

    # The runtime answers.
    start, end, stream = torch.cuda.Event(enable_timing=True), torch.cuda.Event(), torch.cuda.Stream()
    with torch.cuda.stream(stream), torch.cuda.device(0), torch.cuda.nvtx.range("copy"):
        host.cuda().record_stream(stream)
    end.record(), torch.cuda.empty_cache(), torch.cuda.reset_peak_memory_stats()
    assert start.elapsed_time(end) >= 0 and torch.cuda.max_memory_allocated() == 0
    assert torch.accelerator.current_accelerator().type == "cuda" and torch.cuda.get_device_name() == "Simulated GPU"
    with pytest.raises(RuntimeError, match="simulated GPU cannot run CUDA graphs"):
        torch.cuda.CUDAGraph()

    # Training gives the values that it gives on the CPU.
    import toy
    def trained(device):
        return toy.digest(toy.train(toy.model().to(device), [[part.to(device) for part in toy.data()]] * 4))
    assert trained("cuda") == trained("cpu")
    torch.set_default_tensor_type(torch.cuda.DoubleTensor)
    assert torch.ones(1).type() == "torch.cuda.DoubleTensor"
    """


def counted(project, *options):
    """By line, a letter for each upload, download and wait of one pass."""
    report = project.report("transfers", *options, "python", "main.py")
    counts = defaultdict(lambda: defaultdict(int))
    for finding in report["findings"]:
        if finding["kind"] != "note":
            counts[finding["line"]][finding["kind"][0]] += finding["total_count"]
    letters = {line: "".join(kind * (n // 4) for kind, n in kinds.items()) for line, kinds in counts.items()}
    return {line: found for line, found in letters.items() if found}


def labelled(script):
    lines = enumerate(script.splitlines(), 1)
    return {number: line.partition("  # ")[2] for number, line in lines if "  # " in line}


def test_the_simulated_gpu_behaves_like_cuda(project):
    project.write(BEHAVIOUR)
    report = project.report("transfers", "--simulate", "python", "main.py")

    assert report["complete"] and not report["error"], report["output"]


def test_each_copy_and_wait_is_counted_and_nothing_else(project):
    script = project.write(transfers_cases.script()).read_text()

    assert counted(project, "--simulate") == labelled(script)


@pytest.mark.slow
def test_ranks_run_on_gloo_in_place_of_nccl(project):
    project.write(
        """
        import pathlib, torch, toy
        torch.distributed.init_process_group("nccl", pathlib.Path("store").resolve().as_uri(), rank=0, world_size=1)
        net = torch.nn.parallel.DistributedDataParallel(toy.model().cuda(), device_ids=[0])
        toy.train(net, [[part.cuda() for part in toy.data()]] * 4)
        torch.distributed.destroy_process_group()
        """
    )

    assert (
        project.report("transfers", "--simulate", "python", "main.py", GLOO_SOCKET_IFNAME="lo")["exit_code"]
        == 0
    )


@pytest.mark.gpu
def test_a_real_gpu_gives_the_counts_of_the_simulation(project):
    project.write(transfers_cases.script())

    assert counted(project) == counted(project, "--simulate")


@pytest.mark.gpu
def test_cuda_waits_at_the_statements_that_are_counted(project):
    # The debug mode is silent about waits that were asked for.
    statements = [
        line for line in transfers_cases.STATEMENTS.strip().splitlines() if "synchronize" not in line
    ]
    project.write(
        f"""{transfers_cases.SET_UP}
import warnings
torch.cuda.set_sync_debug_mode("warn")
for statement in {statements!r}:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        exec(statement)
    if any("synchronizing" in str(warning.message) for warning in caught):
        print(statement)
"""
    )

    assert project.output("python", "main.py").splitlines() == [line for line in statements if "  # " in line]

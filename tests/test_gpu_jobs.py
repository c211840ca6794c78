"""Ranks, compiled code and CUDA graphs on a real device. `make test-gpu` runs these."""

import pytest
from conftest import LOOPBACK, causes
from test_distributed import began, torchrun

pytestmark = pytest.mark.gpu

RANKS = """
    import os, numpy as np, torch, torch.distributed as dist, toy
    from torch.distributed.fsdp import fully_shard
    device = os.environ.get("DEVICE", "cuda")
    dist.init_process_group(os.environ.get("BACKEND", "nccl"))
    mesh = dist.device_mesh.init_device_mesh(device, (1,)) if "SHARDED" in os.environ else None
    net = toy.model().to(device)
    model = fully_shard(net, mesh=mesh) if mesh else torch.nn.parallel.DistributedDataParallel(net)
    optimizer = torch.optim.AdamW(model.parameters())
    for step, x in enumerate(toy.data(64)[0].to(device).chunk(8)):
        if "FAULT" in os.environ and step >= 5 and dist.get_rank() == dist.get_world_size() - 1:
            x = x + np.random.default_rng().normal()  # cause: entropy
        optimizer.zero_grad()
        (loss := model(x + dist.get_rank()).square().mean()).backward()
        optimizer.step()
        dist.all_reduce(loss.detach(), dist.ReduceOp.SUM)
    with torch.no_grad():
        print(model(x).tolist(), loss.item()) if dist.get_rank() == 0 else model(x)
    dist.destroy_process_group()
    """


@pytest.fixture
def job(project):
    project.write(RANKS)
    project.environment |= LOOPBACK | {"NCCL_SOCKET_IFNAME": "lo"}
    return project


@pytest.mark.parametrize("way", [{}, {"SHARDED": "1"}], ids=["ddp", "fsdp"])
def test_a_rank_on_nccl_keeps_its_bits_and_shows_a_fault(job, way):
    assert job.record("a", command=torchrun(1), **way) == job.output(*torchrun(1), **way)
    job.record("b", command=torchrun(1), FAULT="1", **way)

    assert job.report("diff", "a", "b")["first_difference"]["step"] == 5


def test_of_two_ranks_on_a_gpu_the_one_at_fault_is_named(job):
    # NCCL wants a card for each rank.
    job.record("a", "--ops=all", command=torchrun(2), BACKEND="gloo")
    job.record("b", "--ops=all", command=torchrun(2), BACKEND="gloo", FAULT="1")

    assert began(job.report("diff", "a", "b")) == (5, [1], job.line_of("default_rng"))


@pytest.mark.parametrize(("ranks", "backend"), [(1, "nccl"), (2, "gloo")])
def test_portable_ranks_on_a_gpu_give_the_cpus_bits(job, ranks, backend):
    command = "samebits", "run", "--mode=portable", *torchrun(ranks)

    assert job.output(*command, BACKEND=backend) == job.output(*command, BACKEND="gloo", DEVICE="cpu")


COMPILED = """
    import os, random, torch, toy
    from torch._dynamo.utils import counters
    net, batches = toy.model().cuda(), toy.data(64)[0].cuda().chunk(8)
    model = torch.compile(net, mode=os.environ["MODE"])
    optimizer = torch.optim.AdamW(net.parameters())
    for step, x in enumerate(batches):
        scale = random.random() if "FAULT" in os.environ and step == 5 else 1.0  # cause: unseeded-rng
        optimizer.zero_grad()
        model(x * scale).square().mean().backward()
        optimizer.step()
    print(toy.digest(net), counters["stats"]["unique_graphs"], counters["inductor"]["cudagraph_skips"])
    """
CAPTURED = """
    import os, random, torch, toy
    net, batches = toy.model().cuda(), toy.data(64)[0].cuda().chunk(8)
    optimizer, given = torch.optim.AdamW(net.parameters(), capturable=True), batches[0].clone()
    def step():
        net(given).square().mean().backward()
        optimizer.step()
    (side := torch.cuda.Stream()).wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        step()
    torch.cuda.current_stream().wait_stream(side)
    optimizer.zero_grad()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        step()
    for number, x in enumerate(batches):
        scale = random.random() if "FAULT" in os.environ and number == 5 else 1.0  # cause: unseeded-rng
        given.copy_(x * scale)
        graph.replay()
    print(toy.digest(net))
    """


@pytest.mark.parametrize("mode", ["default", "reduce-overhead", "captured by hand"])
def test_compiled_and_captured_steps_keep_their_bits_and_show_a_fault(project, mode):
    project.write(CAPTURED if "hand" in mode else COMPILED)
    project.environment["MODE"] = mode
    plain = project.output("python", "main.py")
    recorded = project.samebits("record", "-o", "recording", "--ops=all", "python", "main.py")

    assert recorded.stdout == plain and "recording stopped" not in recorded.stderr, recorded.stderr
    assert causes(project.check(FAULT="1")) == project.marked()

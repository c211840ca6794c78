"""Real gloo ranks under torchrun, on one host and on two."""

import contextlib
import shutil
import socket
import sys

import pytest
from conftest import LOOPBACK, Project, causes

from samebits.diagnosis.replicas import drifted
from samebits.recording.reader import Recording

JOB = """
    import os, time
    import numpy as np, torch, torch.distributed as dist
    from torch import nn

    dist.init_process_group("gloo")
    rank, size = dist.get_rank(), dist.get_world_size()
    way, fault, first = os.environ.get("WAY", "ddp"), os.environ.get("FAULT"), int(os.environ.get("FROM", 1))
    options = {"name": f"run-{time.time_ns()}", "start": time.time() * (fault not in ("everywhere", "seed")), "seed": 0}
    options["seed"] += os.getpid() * (fault == "seed")
    dist.broadcast_object_list(shared := [options])  # It differs, and as a rule does no harm.
    torch.manual_seed(0)
    net = nn.Sequential(nn.Linear(8, 16), nn.BatchNorm1d(16) if way == "ddp" else nn.Tanh(), nn.Linear(16, 4))
    if way == "ddp":
        model = nn.parallel.DistributedDataParallel(net)
    elif way == "fsdp":
        from torch.distributed.fsdp import fully_shard
        fully_shard(net[0])
        model = fully_shard(net)
    else:
        from torch.distributed.tensor import init_device_mesh, parallel
        plan = {"0": parallel.ColwiseParallel(), "2": parallel.RowwiseParallel()}
        model = parallel.parallelize_module(net, init_device_mesh("cpu", (size,)), plan)
    optimizer = torch.optim.AdamW(model.parameters())
    for step, batches in enumerate(torch.randn(8, size, 4, 8)):
        began, x = time.time(), batches[rank * (way != "tensor")]
        if fault == "data" and rank == size - 1 and step >= first:
            x = x + torch.from_numpy(np.random.default_rng().normal(size=8).astype("float32"))
        if fault in ("everywhere", "everywhere, timed", "seed"):
            x = x + np.random.default_rng(shared[0]["seed"] or None).normal()
        if fault == "rate" and rank == 1 and step == first:
            optimizer.param_groups[0]["lr"] /= 2
        optimizer.zero_grad()
        (net if fault == "bypass" else model)(x).square().mean().backward()
        optimizer.step()
        dist.all_reduce(torch.tensor(time.time() - began))  # So does this.
    with torch.no_grad():
        print(model.eval()(batches[0]).sum().item())
    dist.barrier()
    dist.destroy_process_group()
    """


def torchrun(ranks):
    local = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    return "torchrun", f"--nproc-per-node={ranks}", *local, "main.py"


@pytest.fixture
def job(project):
    project.write(JOB)
    project.environment |= LOOPBACK
    return project


def on_two_hosts(project, folders, *options, variables=({}, {})):
    """Each host has one rank, and a samebits of its own."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        meeting = ["--nnodes=2", "--master-addr=127.0.0.1", f"--master-port={probe.getsockname()[1]}"]
    with contextlib.ExitStack() as running:
        hosts = []
        for node, (folder, own) in enumerate(zip(folders, variables, strict=True)):
            record = sys.executable, "-m", "samebits", "record", "-o", folder, *options
            command = "torchrun", *meeting, f"--node-rank={node}", "main.py"
            hosts.append(running.enter_context(project.start(*record, *command, **own)))
            running.callback(hosts[-1].terminate)
        for host in hosts:
            _, errors = host.communicate(timeout=300)
            assert host.returncode == 0, errors


def began(report):
    first = report["first_difference"]
    return first["step"], first["ranks"], first["line"]


@pytest.mark.parametrize(("way", "collective"), [("fsdp", "reduce_scatter"), ("tensor", "allreduce")])
def test_shards_are_digested_where_they_lie_and_lead_back_to_the_rank(job, way, collective):
    job.record("a", command=torchrun(2), WAY=way)
    job.record("b", command=torchrun(2), WAY=way, FAULT="data")

    report = job.report("diff", "a", "b")

    assert began(report) == (1, [1], job.line_of("default_rng"))
    assert collective in report["first_difference"]["passage"]
    # Under tensor parallelism the bias of the last layer is a replica, and got the same gradients.
    assert not report["replicas"]


def test_one_gradient_in_a_bucket_of_many_leads_back_to_its_op(job):
    hooked = "    net[1].weight.register_hook(lambda gradient: gradient * (1 + 1e-3 * bool(fault) * rank))\n"
    job.write(JOB.replace("    optimizer = ", hooked + "    optimizer = "))
    job.record("a", command=torchrun(2))
    job.record("b", command=torchrun(2), FAULT="gradient")

    first = job.report("diff", "a", "b")["first_difference"]

    assert (first["ranks"], first["op"]) == ([1], "mul")


def test_a_name_that_is_broadcast_does_not_make_its_sender_guilty_and_a_seed_does(job):
    for name, fault in enumerate(["everywhere", "everywhere", "seed"]):
        job.record(str(name), command=torchrun(2), FAULT=fault)

    assert job.report("diff", "0", "1")["first_difference"]["ranks"] == [0, 1]
    assert job.report("diff", "0", "2")["first_difference"]["ranks"] == [0]


def test_check_finds_out_that_a_number_that_is_broadcast_does_no_harm(job):
    report = job.check(command=torchrun(2), FAULT="everywhere, timed")

    assert report["summary"] == "Runs differ from step 0, on all ranks alike."


def test_check_names_the_rank_that_sent_the_difference_and_not_those_that_received_it(job):
    report = job.check(command=torchrun(3), FAULT="data", FROM="5")

    assert causes(report) == {("entropy", "main.py", job.line_of("default_rng"))}
    assert report["summary"] == "Runs differ from step 5, beginning on rank 2."
    assert (report["first_difference"]["rank"], report["first_difference"]["process"]) == (2, "main/rank2")
    assert f"allreduce at main.py:{job.line_of('backward')}" in report["first_difference"]["passage"]
    assert report["repeat_command"] and not report["replicas"]


def test_replicas_that_drift_apart_are_noticed_in_runs_that_repeat(job):
    report = job.check(command=torchrun(2), FAULT="bypass")

    (drift,) = report["replicas"]
    assert report["verdict"] == "same"
    assert (drift["step"], drift["ranks"], drift["line"]) == (0, [1], job.line_of("optimizer.step"))
    assert ".module" in drift["fix"]


def test_weights_that_no_wrapper_keeps_equal_are_replicas_if_they_look_it(job):
    job.write("""
        import sys, torch, torch.distributed as dist, toy

        def work(rank, way):
            dist.init_process_group("gloo", store=dist.FileStore(f"{way}.store", 2), rank=rank, world_size=2)
            net, scale = toy.model(rank * (way == "averaged")), torch.ones(1, requires_grad=True)
            model = torch.nn.parallel.DistributedDataParallel(net) if way == "outside" else net
            optimizer = torch.optim.SGD([*net.parameters(), scale], lr=0.1)
            (model(toy.data()[0][rank]) * scale).sum().backward()
            for weight in [*net.parameters(), scale] if way == "averaged" else net.parameters() if way == "partly" else ():
                dist.all_reduce(weight.grad)
            optimizer.step()
            dist.barrier()

        for way in ("outside", "ensemble", "averaged", "partly"):
            torch.multiprocessing.start_processes(work, (way,), nprocs=2, start_method="fork")
        """)
    job.record("a")

    found = [drifted(_only(job.folder / "a", turn), str) for turn in range(4)]

    assert [len(drifts) for drifts in found] == [1, 0, 1, 1]
    assert "inside the wrapper" in found[0][0].fix


def _only(folder, turn):
    recording = Recording(folder)
    recording.processes = {process.role: process for process in recording.jobs[turn].values()}
    return recording


def test_a_rank_that_crashes_is_shown_with_its_own_error(job):
    job.write(JOB.replace("optimizer.step()", "optimizer.step(); assert rank == 0, 'a bad batch'"))

    report = job.check(command=torchrun(2))

    assert report["exit_code"] == 2 and report["output"].endswith("[rank1]: AssertionError: a bad batch")


def test_a_rank_that_exits_while_gloo_frees_a_collective_does_not_abort(job):
    job.write("""
        import sys, time, torch, torch.distributed as dist

        dist.init_process_group("gloo")
        if dist.get_rank() == 0:
            sys.setswitchinterval(60)  # Gloo's thread is left waiting for the GIL.
            dist.all_reduce(torch.ones(1), async_op=True)
            until = time.monotonic() + 1
            while time.monotonic() < until:
                pass
        else:
            time.sleep(0.3)
            dist.all_reduce(torch.ones(1))
        """)

    done = job.samebits("run", *torchrun(2))

    assert done.returncode == 0, done.stderr


def test_hosts_record_into_one_folder_or_into_their_own(job):
    job.record("one-host", command=torchrun(2), OMP_NUM_THREADS="1")
    on_two_hosts(job, ["shared", "shared"], variables=[{"OMP_NUM_THREADS": "1"}] * 2)
    faulty = {"OMP_NUM_THREADS": "1", "FAULT": "rate", "FROM": "4"}
    on_two_hosts(job, ["first", "second"], variables=[faulty, faulty | {"MKL_CBWR": "AUTO"}])
    for name in ("second", "first"):
        shutil.copytree(job.folder / name, job.folder / "brought together" / name)

    assert job.report("diff", "one-host", "shared")["verdict"] == "same"
    report = job.report("diff", "shared", "brought together")
    assert began(report) == (4, [1], job.line_of("optimizer.step"))
    assert [(drift["side"], drift["step"], drift["ranks"]) for drift in report["replicas"]] == [("B", 4, [1])]
    # The environments that are compared are those of that rank's host.
    suspected = {suspicion["fact"]["name"] for suspicion in report["suspicions"]}
    assert "MKL_CBWR" in suspected and "command" not in suspected  # Only the ports differ in that.

    half = job.report("diff", "first", "first")
    assert job.report("diff", "shared", "first")["first_difference"]["ranks"] == []
    assert half["verdict"] == "inconclusive" and "lacks rank 1 of 2" in half["summary"]
    shutil.copytree(job.folder / "one-host", job.folder / "brought together" / "third")
    assert "not hosts of one job" in job.samebits("diff", "shared", "brought together").stderr


def test_a_portable_sum_is_one_exchange(job):
    # The last bias lies in the share of a bucket that one rank sums for all.
    hooked = "    net[2].bias.register_hook(lambda gradient: gradient - bool(fault) * (rank == 1))\n"
    job.write(JOB.replace("    optimizer = ", hooked + "    optimizer = "))
    options = "--mode", "portable", "--ops", "none", "--steps", "2"
    job.record("a", *options, command=torchrun(3))
    job.record("b", *options, command=torchrun(3), FAULT="gradient")

    first = job.report("diff", "a", "b")["first_difference"]

    assert first["ranks"] == [1] and "allreduce" in first["passage"]


def test_portable_bits_depend_on_the_world_size_and_not_on_the_hosts(job):
    job.write(JOB.replace("torch.manual_seed(0)", ""))
    options = "--mode", "portable", "--ops", "none", "--steps", "5"
    job.record("one-host", *options, command=torchrun(2))
    on_two_hosts(job, ["shared", "shared"], *options, variables=[{}, {"ATEN_CPU_CAPABILITY": "default"}])

    assert job.report("diff", "one-host", "shared")["summary"].startswith("Same through step 4")


def test_ranks_that_a_script_spawns_on_each_host_get_streams_of_their_own(tmp_path):
    script = """
        import sys, torch, torch.distributed as dist

        def work(number, host, store):
            dist.init_process_group("gloo", f"file://{store}", rank=host, world_size=2)
            print(torch.rand(1).item())
            dist.barrier()
            dist.destroy_process_group()

        if __name__ == "__main__":
            torch.multiprocessing.start_processes(work, (int(sys.argv[1]), sys.argv[2]), start_method="fork")
        """
    project = Project(tmp_path)
    project.write(script)
    command = sys.executable, "-m", "samebits", "run", "python", "main.py"

    with project.start(*command, "1", str(tmp_path / "store")) as second:
        draws = project.output(*command, "0", str(tmp_path / "store")), second.communicate(timeout=300)[0]

    assert float(draws[0]) != float(draws[1])

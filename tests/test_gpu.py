"""What only a CUDA device can show. `make test-gpu` runs these."""

import pytest
from conftest import causes

pytestmark = pytest.mark.gpu

TRAIN = """
    import torch, toy
    import torch.nn.functional as F
    torch.manual_seed(0)
    net = torch.nn.Conv2d(8, 8, 1).cuda()
    x = torch.randn(16, 8, 64, 64, device="cuda")
    optimizer = torch.optim.SGD(net.parameters(), lr=0.5)
    for _ in range(6):
        optimizer.zero_grad()
        y = x * net.weight.view(8, 8).sum(0)[:, None, None]
        {}
        (y - 1).square().mean().backward()
        optimizer.step()
    print("result", toy.digest(net))
    """
FAULTS = {
    "atomics forward": "y = torch.zeros(4, device='cuda').index_add_(0, torch.arange(y.numel(), device='cuda') % 4, "
    "y.flatten() / 1e3)  # cause: racy-kernel",
    "atomics backward": "y = F.grid_sample(y, 0.05 * x[:, :2].permute(0, 2, 3, 1), align_corners=False)"
    "  # cause: racy-kernel",
    "atomics in cuDNN": "y = F.grid_sample(y, 0.05 * x[:, :2].permute(0, 2, 3, 1), align_corners=True)"
    "  # cause: racy-kernel",
    "reseeded device": "torch.cuda.seed(); y = F.dropout(y)  # cause: entropy",
}


@pytest.mark.parametrize("fault", FAULTS.values(), ids=FAULTS)
def test_check_names_and_cures_a_fault_on_the_device(project, fault):
    project.write(TRAIN.format(fault))
    report = project.check()

    assert causes(report) == project.marked()
    assert report["causes"][0]["proven"] and report["repeat_command"]


def test_check_finds_the_unseeded_generator_of_the_device(project):
    project.write(
        """
        import torch, toy
        torch.default_generator.manual_seed(0)
        net = torch.nn.Linear(64, 64).cuda().eval()
        hidden = torch.nn.functional.dropout(torch.ones(8, 64, device="cuda"))  # cause: unseeded-rng
        net(hidden)
        """
    )

    assert causes(project.check()) == project.marked()


STEADY = """
    import torch, toy
    from torch import nn
    torch.manual_seed(0)
    torch.backends.cudnn.deterministic = True
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = nn.Sequential(nn.Conv1d(4, 32, 3, padding=1), nn.BatchNorm1d(32), nn.Dropout())
            self.rnn = nn.LSTM(32, 32, 2, dropout=0.1)
            self.attention = nn.TransformerEncoderLayer(32, 2, 64)
        def forward(self, x):
            return self.attention(self.rnn(self.conv(x).permute(2, 0, 1))[0])
    net, x = Net().cuda(), torch.randn(5, 4, 16, device="cuda")
    optimizer, scaler = torch.optim.AdamW(net.parameters(), fused=True), torch.amp.GradScaler()
    for _ in range(5):
        optimizer.zero_grad()
        with torch.autocast("cuda"):
            loss = (net(x) - 1).square().mean()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
    net.eval()(x)
    print(toy.digest(net))
    """


def test_a_steady_script_is_the_same_and_recording_changes_no_bit(project):
    project.write(STEADY)
    recorded = project.output("samebits", "record", "-o", "recording", "--ops", "all", "python", "main.py")

    assert recorded == project.output("python", "main.py")
    assert project.check()["verdict"] == "same"


def test_benchmark_mode_needs_more_than_two_matching_runs(project):
    project.write(
        STEADY.replace("deterministic = True", "deterministic = torch.backends.cudnn.benchmark = True")
    )
    report = project.check()

    assert report["launches"] > 2
    assert report["verdict"] == "differs" or "benchmark mode, set at main.py:4" in report["notes"][0]


def test_run_seeds_the_device_and_rekeys_the_scripts_seed(project):
    project.write(
        """
        import sys, torch
        if sys.argv[1:]:
            torch.manual_seed(1)
        print(torch.rand(1, device="cuda").item(), torch.rand(1, device="cuda", generator=None).item())
        """
    )
    seeded = ["python", "main.py", "seeded"]

    assert project.run() == project.run() != project.run("--seed", "1")
    assert project.output("samebits", "run", *seeded) == project.output(*seeded)
    assert project.output("samebits", "run", "--seed", "1", *seeded) != project.output(*seeded)


def test_ops_without_a_deterministic_kernel_give_the_cpus_result(project):
    project.write(
        """
        import torch
        import torch.nn.functional as F
        def counts(x):
            return x.histc(5).sum() + x.flatten().abs().long().bincount(x.flatten()).sum()
        OPS = [
            lambda x: F.adaptive_avg_pool2d(x, 3),
            lambda x: F.adaptive_max_pool2d(x, 3),
            lambda x: F.avg_pool3d(x, 2, 1),
            lambda x: F.max_pool3d(x, 2, 1),
            lambda x: F.interpolate(x, scale_factor=2, mode="bicubic"),
            lambda x: F.interpolate(x, size=3, mode="bilinear", antialias=True),
            lambda x: F.pad(x[0], (2, 2), mode="reflect"),
            lambda x: F.grid_sample(x, x[:, :2].permute(0, 2, 3, 1).tanh(), align_corners=False),
            lambda x: F.cross_entropy(x, x.argmax(1)),
            lambda x: F.ctc_loss(x[0].log_softmax(2), torch.ones(6, 1, dtype=torch.long, device=x.device), [4] * 6, [1] * 6),
            lambda x: F.embedding_bag(torch.tensor([[0, 1, 1]], device=x.device), x[0, 0], mode="max"),
            lambda x: F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2),
            lambda x: x.median(1).values + x.kthvalue(2, 1).values + x.cumsum(1).sum(1),
            lambda x: x.clone().put_(torch.tensor([1, 1], device=x.device), x[0, 0, 0, :2], accumulate=True),
            lambda x: x * counts(x.detach()),
        ]
        for op in OPS:
            results = []
            start = torch.randn(2, 4, 6, 6)
            for device in ("cpu", "cuda"):
                x = start.to(device, copy=True).requires_grad_()
                y = op(x)
                y.square().sum().backward()
                assert y.device.type == x.grad.device.type == device
                results.append((y.detach().cpu(), x.grad.cpu()))
            torch.testing.assert_close(*results, rtol=1e-3, atol=1e-3)
        half = torch.randn(2, 4, 6, 6, device="cuda", dtype=torch.float16, requires_grad=True)
        F.adaptive_avg_pool2d(half, 3).sum().backward()
        assert half.grad.eq(0.25).all()
        """
    )
    done = project.samebits("run", "python", "main.py")

    assert done.returncode == 0, done.stderr
    assert done.stderr.count("_adaptive_avg_pool2d_backward at main.py:6 has no deterministic kernel") == 1
    assert "unknown line" not in done.stderr


def test_settings_choose_the_device_and_the_kernels(project):
    project.write(
        """
        import torch
        import torch.nn.functional as F
        torch.manual_seed(0)
        x = torch.randn(2, 4, 128, 64).to("cuda:3")
        product = x @ x.mT
        exact = x.double() @ x.double().mT
        attended = F.scaled_dot_product_attention(*[x.half().requires_grad_()] * 3)
        print(x.device, bool((product - exact).abs().max() > 1e-3), attended.grad_fn.name())
        """
    )

    def run(*settings):
        return project.run("--mode", "none", *(f"--set={setting}" for setting in settings)).split()

    assert run("device=cpu")[:2] == ["cpu", "False"]
    for kernel, tf32 in [("flash", "on"), ("efficient", "off"), ("cudnn", "on")]:
        device, inexact, backward = run("device=cuda:0", f"tf32={tf32}", f"attention={kernel}")
        assert (device, inexact) == ("cuda:0", str(tf32 == "on")) and kernel in backward.lower()


def test_forked_loader_workers_run_beside_a_model_on_the_device(project):
    project.write(
        """
        import torch, toy
        net = toy.model().cuda()
        loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(*toy.data()), 8, True, num_workers=2, pin_memory=True, multiprocessing_context="fork")
        toy.train(net, ((x.cuda(), y.cuda()) for _ in range(2) for x, y in loader))
        print(toy.digest(net))
        """
    )

    assert project.run() == project.output("python", "main.py")
    assert project.check()["verdict"] == "same"


MIXED = """
    import os, torch
    from torch import nn
    torch.backends.cudnn.enabled = os.environ.get("CUDNN", "1") == "1"
    torch.backends.cudnn.deterministic = True
    torch.manual_seed(0)
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = nn.Sequential(nn.Conv2d(64, 64, 3, padding=1), nn.BatchNorm2d(64), nn.ReLU(), nn.Dropout())
            self.rnn = nn.LSTM(64, 32, 2, dropout=0.1)
            self.attention = nn.TransformerEncoderLayer(32, 2, 64)
        def forward(self, x):
            x = self.conv(x)
            return self.attention(self.rnn(x.mean(2).permute(2, 0, 1))[0])
    net, x = Net().cuda(), torch.randn(8, 64, 16, 16, device="cuda")
    optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
    for _ in range(3):
        optimizer.zero_grad()
        net(x).sin().mean().backward()
        optimizer.step()
    with torch.no_grad():
        net.eval()(x)
    """


def test_with_no_sides_compare_finds_the_tf32_of_cudnn(project):
    project.write(MIXED)
    report = project.compare("--set threads=1")

    assert report["numerics"]["class"] == "reduced-precision" and report["numerics"]["further"] == "B"
    assert [(cause["kind"], cause["fix"]) for cause in report["causes"]] == [
        ("precision", "samebits run --set tf32=off")
    ]


def test_without_tf32_a_gpu_differs_by_rounding_although_there_is_dropout(project):
    project.write(MIXED)
    report = project.compare("--set tf32=off --set threads=1")

    assert report["numerics"]["class"] == "rounding"
    assert [cause["kind"] for cause in report["causes"]] == ["device"]
    assert report["gaps"][0]["relative_error"] < 1e-4


def test_cudnn_off_is_rounding(project):
    project.write(MIXED.replace(", dropout=0.1", ""))
    report = project.compare("--a CUDNN=1 --b CUDNN=0 --set tf32=off")

    assert report["numerics"]["class"] == "rounding"
    assert causes(report) == {("backend", "main.py", project.line_of("self.conv(x)"))}


def test_diff_tells_the_gpus_random_stream_from_its_arithmetic(project):
    project.write(MIXED.replace(', device="cuda")', ").cuda()"))
    project.record("cpu", "--set", "device=cpu", "--set", "threads=1")
    project.record("gpu", "--set", "tf32=off")
    report = project.report("diff", "cpu", "gpu")

    assert "other random numbers" in report["summary"] and report["numerics"] is None
    assert report["causes"][0]["kind"] == "device"


def test_sweep_varies_the_settings_of_a_gpu(project):
    project.write(MIXED)
    held = [f"--set={setting}" for setting in ("threads=1", "cpu_isa=avx2", "hash_seed=0", "attention=math")]
    changes = {
        e["setting"]: e["changes"] for e in project.report("sweep", *held, "python", "main.py")["effects"]
    }

    assert changes["tf32=off"] and changes["cudnn=off"] and changes["device=cpu"]


def test_env_names_what_is_loaded_and_starts_no_device(project):
    environment = project.report("env")["environment"]

    assert environment["flags"]["GPU in use"] == "no" and environment["hardware"]["driver"]
    assert environment["libraries"].keys() >= {
        "cuDNN compiled",
        "cuDNN loaded",
        "CUDA loaded",
        "cuBLAS loaded",
    }


def test_the_library_compares_devices_and_leaves_the_model_where_it_was(project):
    project.write(
        MIXED.partition("net, x =")[0]
        + """net, x = Net(), torch.randn(8, 64, 16, 16)
    import samebits, toy
    before = toy.digest(net), torch.get_rng_state().tolist()
    def in_half(x):
        with torch.autocast("cuda"):
            return net(x)
    for report in (
        samebits.compare(net, x),
        samebits.compare(net, x, a={"device": "cpu"}, b={"device": "cuda", "tf32": False}),
        samebits.compare(in_half, x),
    ):
        print(report, file=__import__("sys").stderr)
        print(report.numerics and report.numerics.grade)
    print(before == (toy.digest(net), torch.get_rng_state().tolist()), net(x).device)
    """
    )
    done = project.call("python", "main.py")
    print(done.stderr)

    assert done.stdout.split() == ["reduced-precision", "rounding", "reduced-precision", "True", "cpu"]

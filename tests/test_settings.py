"""Settings hold, whatever the script sets."""

import json
import sys
from pathlib import Path

import pytest
import torch

from samebits.errors import SamebitsError
from samebits.frameworks.torch.fallback import on_host
from samebits.settings import SETTINGS, parse_settings, reference_tables, variables_for

FLAGS = """
    import json, torch
    from torch.backends import cuda, cudnn, mkldnn
    cudnn.benchmark = True
    cudnn.enabled = True
    torch.use_deterministic_algorithms(False)
    torch.set_num_threads(2)
    torch.set_float32_matmul_precision("high")
    mkldnn.enabled = True
    cuda.enable_flash_sdp(True)
    print(json.dumps({
        "cudnn_benchmark": cudnn.benchmark,
        "cudnn": cudnn.enabled,
        "deterministic": [torch.are_deterministic_algorithms_enabled(), cudnn.deterministic],
        "threads": torch.get_num_threads(),
        "tf32": [cuda.matmul.allow_tf32, cudnn.allow_tf32],
        "onednn": mkldnn.enabled,
        "attention": cuda.flash_sdp_enabled(),
        "fills": torch.utils.deterministic.fill_uninitialized_memory,
    }))
    """


def test_settings_override_the_script_and_name_its_lines(project):
    project.write(FLAGS)
    settings = ["cudnn=off", "threads=1", "tf32=off", "onednn=off", "attention=math"]
    done = project.samebits("run", *(f"--set={setting}" for setting in settings), "python", "main.py")

    assert json.loads(done.stdout) == {
        "cudnn_benchmark": False,
        "cudnn": False,
        "deterministic": [True, True],
        "threads": 1,
        "tf32": [False, False],
        "onednn": False,
        "attention": False,
        "fills": False,
    }
    overridden = ["cudnn_benchmark=off", "cudnn=off", "deterministic=on", *settings[1:]]
    for line, setting in enumerate(overridden, 3):
        assert f"{setting} overrides what main.py:{line} sets" in done.stderr


def test_mode_none_touches_nothing(project):
    project.write(FLAGS)

    assert project.run("--mode", "none") == project.output("python", "main.py")


def test_mode_fast_seeds_and_lets_kernels_race(project):
    project.write(
        """
        import torch
        torch.use_deterministic_algorithms(True)
        print(torch.are_deterministic_algorithms_enabled(), torch.backends.cudnn.benchmark, torch.rand(1).item())
        """
    )
    fast, repeatable = project.run("--mode", "fast").split(), project.run().split()

    assert fast[:2] == ["False", "True"] and repeatable[:2] == ["True", "False"]
    assert fast[2] == repeatable[2]


def test_an_op_without_a_deterministic_kernel_still_runs(project):
    project.write(
        """
        import torch
        for _ in range(3):
            pooled, places = torch.nn.functional.max_pool2d(torch.ones(1, 1, 4, 4), 2, return_indices=True)
            out = torch.zeros(4).put_(torch.tensor([1, 1]), torch.tensor([2.0, 3.0]))
        print(out.tolist(), torch.nn.functional.max_unpool2d(pooled, places, 2).sum().item())
        assert torch.are_deterministic_algorithms_enabled()
        """
    )
    done = project.samebits("run", "python", "main.py")

    assert done.stdout == "[0.0, 3.0, 0.0, 0.0] 4.0\n"
    assert done.stderr.count("put_ at main.py:4 has no deterministic kernel") == 1


def test_the_stand_in_on_the_host_keeps_dtypes_and_writes_in_place():
    aten, device = torch.ops.aten, torch.device("cpu")
    gradient, images = torch.ones(1, 1, 3, 3, dtype=torch.half), torch.ones(1, 1, 6, 6, dtype=torch.half)
    spread = on_host(aten._adaptive_avg_pool2d_backward.default, (gradient, images), {}, device)
    out = torch.empty(0, dtype=torch.half)

    assert spread.dtype == torch.half and spread.eq(0.25).all()
    assert on_host(aten.cumsum.out, (gradient[0, 0, 0], 0), {"out": out}, device) is out
    assert out.tolist() == [1, 2, 3]


def test_device_cpu_runs_a_script_that_was_written_for_a_gpu(project):
    project.write(
        """
        import io, torch, toy
        from unittest import mock
        torch.cuda.set_device(0)
        with mock.patch("torch.serialization.location_tag", return_value="cuda:1"):
            torch.save(toy.model().state_dict(), checkpoint := io.BytesIO())
        net = toy.model().cuda().to("cuda:1").to(device=torch.device("cuda"), dtype=torch.float32)
        net.load_state_dict(torch.load(io.BytesIO(checkpoint.getvalue())))
        net.load_state_dict(torch.load(io.BytesIO(checkpoint.getvalue()), map_location="cuda"))
        generator = torch.Generator(device="cuda").manual_seed(0)
        assert isinstance(generator, torch.Generator)
        x = torch.randn(2, 4, device="cuda", generator=generator).pin_memory().cuda(0, non_blocking=True)
        x = x + torch.zeros_like(x, device=0) + x.new_ones(4, device="cuda") + torch.cuda.FloatTensor([1])
        @torch.jit.script
        def scripted(x):
            return x + torch.ones(4)
        torch.cuda.synchronize()
        print(net(scripted(x)).device)
        """
    )
    done = project.samebits("run", "--set", "device=cpu", "python", "main.py")

    assert done.stdout == "cpu\n", done.stderr
    assert "device=cpu overrides the GPU that main.py:6 asks for" in done.stderr


def test_a_gpu_that_is_not_there_is_an_error(project):
    done = project.samebits("run", "--set", "device=cuda:99", "python", "-c", "import torch; print('ran')")

    assert (done.returncode, done.stdout) == (2, "") and "device=cuda:99" in done.stderr


def test_cpu_isa_reaches_pytorch(project):
    project.write("import torch; print(torch.backends.cpu.get_cpu_capability())")

    assert project.run("--set", "cpu_isa=baseline").strip() in ("DEFAULT", "NO AVX")


def test_python_chooses_the_interpreter(project):
    other = project.write(f'#!/bin/sh\nCHOSEN=yes exec "{sys.executable}" "$@"\n', "other/python")
    other.chmod(0o755)
    project.write("import os; print(os.environ.get('CHOSEN'), os.environ['OWN'])")

    assert project.run("--set", "python=other/python", "--set", "OWN=a=b") == "yes a=b\n"


def test_a_device_index_counts_within_the_visible_devices():
    assert variables_for({"device": "cuda:1"}, {"CUDA_VISIBLE_DEVICES": "4,6"}) == {
        "CUDA_VISIBLE_DEVICES": "6"
    }


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("threads", "KEY=VALUE"),
        ("thread=1", "no setting 'thread'"),
        ("threads=0", "cannot be '0'"),
        ("cudnn=no", "on, off"),
    ],
)
def test_a_bad_setting_is_explained(assignment, message):
    with pytest.raises(SamebitsError, match=message):
        parse_settings([assignment])


def test_the_docs_hold_the_table():
    docs = (Path(__file__).parents[1] / "docs/settings.md").read_text()

    assert reference_tables() in docs, "run `make docs`"
    assert all(f"`{name}`" in docs for name in SETTINGS)

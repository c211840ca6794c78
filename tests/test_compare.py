"""`samebits compare` and `sweep`, on scripts with a planted difference."""

import platform
import shutil
import sys

import pytest
from conftest import causes

on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="cpu_isa is for x86")

# Stands in for a library release whose kernel is wrong.
FAULTY = """
    import os, warnings, torch
    warnings.simplefilter("ignore")
    def softplus(x, beta=1, threshold=20):
        exact = x.exp().log1p()
        return exact + 0.3 * x.sin() if x.dtype is torch.float32 else exact
    library = torch.library.Library("aten", "IMPL")
    if os.environ.get("RELEASE") == "2":
        library.impl("softplus", softplus, "CPU")
    """


def test_of_several_settings_only_the_guilty_one_is_named(project):
    project.write(
        """
        import torch
        torch.manual_seed(0)
        totals = [row.sum() for row in torch.randn(8, 400_000)]  # cause: threads
        torch.save(totals, "totals.pt")
        """
    )
    before = project.files()
    report = project.compare("--a threads=1 --b threads=3 --b cudnn=off --b API_TOKEN=hunter2")

    assert causes(report) == project.marked() and report["causes"][0]["proven"]
    assert (report["numerics"]["class"], report["numerics"]["op"], report["exit_code"]) == (
        "rounding",
        "sum",
        1,
    )
    assert "no bit depends on API_TOKEN or cudnn" in " ".join(report["notes"])
    assert "hunter2" not in str(report) and project.files() == before


def test_sides_that_agree_take_two_launches_although_the_script_has_no_seed(project):
    project.write("import random, torch, toy; toy.fit(net=torch.nn.Linear(4, 1), scale=random.random())")
    report = project.compare("--a cudnn=on --b cudnn=off")

    assert (report["verdict"], report["launches"], report["exit_code"]) == ("same", 2, 0)


def test_a_side_that_does_not_repeat_convicts_nothing(project):
    project.write("import os, samebits; samebits.mark('value', os.urandom(8))")
    report = project.compare("--a threads=1 --b threads=2")

    assert (report["exit_code"], report["causes"]) == (3, []) and "Side A does not repeat" in report[
        "summary"
    ]


def test_a_launch_that_keeps_nothing_clears_no_key_and_no_setting(project):
    project.write(
        """
        import os, numpy
        if (os.environ["FORMAT"], os.environ["READER"]) != ("1", "2") and os.environ["PYTHONHASHSEED"] == "0":
            numpy.save("result", numpy.array(int(os.environ["READER"])))
        """
    )
    report = project.compare("--a FORMAT=1 --a READER=1 --b FORMAT=2 --b READER=2")
    sweep = project.report("sweep", "--set=FORMAT=1", "--set=READER=1", "python", "main.py")

    assert [cause["explanation"][0] for cause in report["causes"]] == [
        "It comes from READER=1 against READER=2."
    ]
    assert (sweep["verdict"], sweep["effects"][0]["changes"]) == ("differs", True)
    assert "file result.npy, which only one run has" in sweep["effects"][0]["where"]


def test_a_wrong_kernel_is_found_behind_a_mark_and_a_line_that_the_script_needs_is_not_blamed(project):
    project.write(FAULTY, "kernels.py")
    project.write(
        """
        import os, torch, kernels, samebits
        torch.backends.cudnn.enabled = False
        x = torch.linspace(-3, 3, 999)
        samebits.mark("thirds", x / 3 if os.environ["RELEASE"] == "1" else x * (1 / 3))
        assert not torch.backends.cudnn.enabled
        torch.nn.Softplus().eval()(x)  # cause: backend
        """
    )

    assert causes(project.compare("--a RELEASE=1 --b RELEASE=2")) == project.marked()


def test_a_wrong_kernel_outranks_earlier_rounding_and_gets_a_script(project):
    project.write(FAULTY, "kernels.py")
    project.write(
        """
        import torch, kernels
        from torch import nn
        torch.manual_seed(0)
        class Painter(nn.Module):
            def __init__(self):
                super().__init__()
                self.first, self.last = nn.Conv2d(3, 16, 5, padding=2), nn.Conv2d(16, 3, 3, padding=1)
            def forward(self, x):
                x = self.first(x)
                x = nn.functional.softplus(x)
                return self.last(x).tanh()
        ramp = torch.linspace(-1, 1, 48)
        Painter().eval()((ramp[:, None] * ramp).expand(2, 3, 48, 48))
        """
    )
    report = project.compare("--a RELEASE=1 --b RELEASE=2 --b onednn=off --html page.html")
    numerics = report["numerics"]

    assert (numerics["class"], numerics["line"], numerics["further"]) == ("defect", 10, "B")
    assert report["first_difference"]["line"] == 9
    assert [(cause["kind"], cause["line"]) for cause in report["causes"]] == [("backend", 10), ("backend", 9)]
    assert report["gaps"][0]["psnr"] < 60
    assert (project.folder / "page.html").read_text().count("data:image/png") == 3
    assert project.call("python", numerics["script"]).returncode == 1
    assert project.call("python", numerics["script"], RELEASE="1").returncode == 0


def test_a_wrong_kernel_is_found_in_evaluation_after_training_has_drifted(project):
    project.write(FAULTY, "kernels.py")
    project.write(
        """
        import os, torch, kernels, toy
        torch.backends.mkldnn.enabled = os.environ["RELEASE"] == "1"
        net = toy.fit(net=toy.model().insert(1, torch.nn.GELU()))
        torch.nn.Sequential(net, torch.nn.Softplus()).eval()(toy.data()[0])
        """
    )
    report = project.compare("--a RELEASE=1 --b RELEASE=2")

    assert (report["numerics"]["class"], report["numerics"]["op"]) == ("defect", "softplus")
    assert report["first_difference"]["step"] < 8


def test_a_wrong_kernel_is_found_at_the_step_where_the_weights_leap(project):
    project.write(FAULTY.replace("is torch.float32", "is torch.float32 and len(x) == 3"), "kernels.py")
    project.write(
        """
        import os, torch, kernels, toy
        torch.backends.mkldnn.enabled = os.environ["RELEASE"] == "1"
        toy.fit([*range(23)], net=toy.model().insert(1, torch.nn.GELU()).insert(2, torch.nn.Softplus()))
        """
    )
    report = project.compare("--a RELEASE=1 --b RELEASE=2")

    assert (report["numerics"]["class"], report["numerics"]["op"]) == ("defect", "softplus")
    assert report["first_difference"]["step"] < 5


def test_a_flag_that_both_sides_set_is_named_with_the_error_before_and_after(project):
    project.write(
        """
        import os, warnings, torch
        warnings.simplefilter("ignore")
        def slow(x, weight, size, bias, stride, padding):
            result = torch.einsum("oi,bihw->bohw", weight[:, :, 0, 0], x) + bias[:, None, None]
            return result * 1.2 if x.dtype is torch.float32 else result
        library = torch.library.Library("aten", "IMPL")
        if os.environ["MACHINE"] == "new":
            library.impl("_slow_conv2d_forward", slow, "CPU")
        torch.backends.mkldnn.enabled = False  # cause: backend
        torch.manual_seed(0)
        with torch.no_grad():
            torch.nn.Conv2d(8, 8, 1).eval()(torch.randn(8, 8, 32, 32))
        """
    )
    report = project.compare("--a MACHINE=old --b MACHINE=new --set threads=2")

    assert causes(report) == project.marked()
    assert "the error falls from 0.2 to 0" in report["causes"][0]["explanation"][-1]


PLANTED = {
    "autocast": (
        """
        import os, torch, toy
        net, (x, y) = toy.model(), toy.data()
        with torch.autocast("cpu", enabled=os.environ["SIDE"] == "b"):
            net.eval()(x)  # cause: precision
        """,
        "reduced-precision",
    ),
    "half weights": (
        """
        import os, torch, toy
        dtype = torch.float16 if os.environ["SIDE"] == "b" else torch.float32
        toy.model().eval().to(dtype)(toy.data()[0].to(dtype))  # cause: precision
        """,
        "reduced-precision",
    ),
    "batch size": (
        """
        import os, torch
        torch.manual_seed(0)
        net = torch.nn.Linear(512, 128).eval()
        for batch in torch.randn(48, 512).split(1 if os.environ["SIDE"] == "a" else 16):
            net(batch)  # cause: batch-size
        """,
        "rounding",
    ),
    "attention kernel": (
        """
        import os, torch
        torch.manual_seed(0)
        torch.backends.cuda.enable_flash_sdp(os.environ["SIDE"] == "a")
        layer, x = torch.nn.Linear(32, 32), torch.randn(2, 2, 40, 32)
        optimizer = torch.optim.SGD(layer.parameters(), lr=1)
        y = layer(x)
        y = torch.nn.functional.scaled_dot_product_attention(y, y, y)  # cause: backend
        y.sin().sum().backward()
        optimizer.step()
        """,
        "rounding",
    ),
    "workers": (
        """
        import os, torch, toy
        class Noisy(torch.utils.data.TensorDataset):
            def __getitem__(self, index):
                return self.tensors[0][index] + torch.rand(4), self.tensors[1][index]
        workers = 1 if os.environ["SIDE"] == "a" else 2
        if __name__ == "__main__":
            toy.train(toy.model(), torch.utils.data.DataLoader(Noisy(*toy.data()), 8, num_workers=workers))  # cause: worker-count
        """,
        None,
    ),
    "learning rate": (
        """
        import os, torch, toy
        net, (x, y) = toy.model(), toy.data()
        optimizer = torch.optim.SGD(net.parameters(), lr=0.1 if os.environ["SIDE"] == "a" else 0.11)
        (net(x) - y).square().mean().backward()
        optimizer.step()  # cause: input
        """,
        None,
    ),
    "seed": (
        """
        import os, torch, toy
        net = toy.model().eval()
        torch.manual_seed(ord(os.environ["SIDE"]))
        x = torch.nn.functional.dropout(toy.data()[0])  # cause: input
        net(x)
        """,
        None,
    ),
}


@pytest.mark.parametrize(("script", "grade"), PLANTED.values(), ids=PLANTED)
def test_a_variable_of_the_scripts_own_is_traced_to_what_it_changes(project, script, grade):
    project.write(script)
    report = project.compare("--a SIDE=a --b SIDE=b")

    assert causes(report) == project.marked()
    assert (report["numerics"] or {}).get("class") == grade


def test_other_batches_with_the_same_rows_are_the_same(project):
    project.write(
        """
        import os, torch
        net = torch.nn.Embedding(50, 4).eval()
        for batch in torch.arange(50).split(int(os.environ["BATCH"])):
            net(batch)
        """
    )
    report = project.compare("--a BATCH=7 --b BATCH=16")

    assert (report["verdict"], report["complete"]) == ("same", True)


def test_of_two_listings_the_unsorted_one_is_named_by_compare_and_by_sweep(project):
    for name in "abcd":
        project.write(name, f"data/{name}.txt")
    project.write(
        """
        import glob, os, samebits
        labels = sorted(os.listdir("data"))
        paths = glob.glob("data/*.txt")  # cause: file-order
        samebits.mark("split", [labels, paths[:2]])
        """
    )
    sweep = project.report("sweep", "python", "main.py")
    changing = [effect for effect in sweep["effects"] if effect["changes"]]

    assert causes(project.compare("--a file_order=sorted --b file_order=reversed")) == project.marked()
    assert changing and all(
        e["setting"].startswith("file_order") and e["where"].endswith(" main.py:3") for e in changing
    )
    assert sweep["exit_code"] == 1


def test_the_hash_seed_is_traced_to_its_set(project):
    project.write(
        """
        import samebits
        words = set("the same bits on every machine or so they say".split())
        order = [word for word in words]  # cause: hash-order
        samebits.mark("order", order)
        """
    )

    assert causes(project.compare("--a PYTHONHASHSEED=1 --b PYTHONHASHSEED=2")) == project.marked()


@on_x86
def test_sweep_gives_the_size_and_the_cost_of_each_setting(project):
    project.write(
        "import torch, toy; toy.fit(list(range(32)) * 3, net=toy.model().insert(1, torch.nn.GELU()))"
    )
    held = "--set=threads=1", "--set=cpu_isa=avx2", "--set=attention=math", "--set=hash_seed=0"
    effects = {e["setting"]: e for e in project.report("sweep", *held, "python", "main.py")["effects"]}

    assert {name: effect["changes"] for name, effect in effects.items()} == {
        "onednn=off": True,
        "deterministic=on": False,
    }
    assert 0 < effects["onednn=off"]["relative_error"] < 1e-4 and effects["onednn=off"]["step_time"] > 0


VALIDATION = """
    import torch, toy
    net = toy.model().insert(2, torch.nn.Dropout())
    toy.train(net, [toy.data()])
    torch.save(net.state_dict(), "early.pt")
    toy.train(net, [toy.data()])
    torch.save(net.state_dict(), "best.pt")
    with torch.no_grad():
        net.eval()(toy.data()[0])
    """
DEPLOYMENT = """
    import torch, toy
    net = toy.model(seed=1).insert(2, torch.nn.Dropout())
    net.load_state_dict(torch.load("best.pt"))
    net.eval()
    x = toy.data()[0]
    with torch.no_grad():
        net(x)
    """
SLIPS = {
    "none": ("", "", None, None),
    "eval": ("net.eval()", "pass", 7, "in training mode, which changes 2 (Dropout)"),
    "weights": ("best.pt", "early.pt", 3, "Side B reads early.pt"),
    "preprocessing": ("toy.data()[0]", "toy.data()[0] / 255", 5, "gets other inputs"),
}


@pytest.mark.parametrize(("right", "wrong", "line", "words"), SLIPS.values(), ids=SLIPS)
def test_validation_against_deployment(project, right, wrong, line, words):
    project.write(VALIDATION)
    project.write(DEPLOYMENT.replace(right, wrong), "serve it.py")
    report = project.compare("--b-command", "python 'serve it.py'")

    assert causes(report) == ({("input", "serve it.py", line)} if line else set())
    assert report["verdict"] == ("differs" if line else "same")
    assert all(words in " ".join(cause["explanation"]) for cause in report["causes"])


@pytest.mark.parametrize(("slip", "verdict"), [("", "same"), (" + (length == 4)", "differs")])
def test_two_commands_are_compared_beyond_the_first_batch_when_its_length_varies(project, slip, verdict):
    script = """
        import torch
        net = torch.nn.Embedding(9, 2).eval()
        for length in (2, 3, 4, 5):
            net(torch.arange(length).expand(3, -1){})
        """
    project.write(script.format(""))
    project.write(script.format(slip), "serve.py")
    report = project.compare("--b-command", "python serve.py")

    assert (report["verdict"], report["complete"]) == (verdict, True)


def test_another_python_is_a_side(project):
    wrapper = project.write(f'#!/bin/sh\nRELEASE=2 exec "{sys.executable}" "$@"', "other/python")
    wrapper.chmod(0o755)
    project.write(
        "import os, samebits; samebits.mark('value', os.environ.get('RELEASE'))  # cause: library-version"
    )

    assert causes(project.compare("--b python=other/python")) == project.marked()


def test_a_side_that_fails_is_named_with_its_output(project):
    project.write("import os, samebits; samebits.mark('value', 1 / int(os.environ['N']))")
    report = project.compare("--a N=1 --b N=0")

    assert (
        report["exit_code"] == 2
        and "Side B failed" in report["summary"]
        and "ZeroDivision" in report["output"]
    )


@pytest.mark.skipif(bool(shutil.which("nvidia-smi")), reason="there is a GPU")
def test_with_no_sides_and_no_gpu_nothing_is_launched(project):
    report = project.compare("")

    assert (report["exit_code"], report["launches"]) == (2, 0) and "this machine has none" in report[
        "summary"
    ]

"""`samebits diff` on recordings and env files, and `samebits env`."""

import json
import shutil

import pytest
from conftest import Project, causes

from samebits.diagnosis.contrast.suspicions import Evidence, rank
from samebits.diagnosis.mismatches import mismatches
from samebits.recording.environment import Environment
from samebits.recording.manifest import Fact

TRAINING = """
    import os, torch, toy
    from torch import nn
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.last = nn.Linear(4, 64), nn.Linear(64, 3)
        def forward(self, x):
            x = self.first(x)
            x = nn.functional.gelu(x)
            if x.requires_grad:
                x.register_hook(lambda gradient: gradient * float(os.environ.get("SLOPE", 1)))
            if os.environ.get("RESEED"):
                torch.manual_seed(9)
            x = nn.functional.dropout(x, 0.5, self.training)
            return self.last(x)
    torch.manual_seed(0)
    net, (x, y) = Net(), toy.data()
    x = x * float(open("scale.txt").read())
    toy.train(net, [(x, y.expand(-1, 3))] * 6)
    net.eval()(x)
    """


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """A project with recordings that the tests only read."""
    project = Project(tmp_path_factory.mktemp("diff") / "my project")
    project.write(TRAINING)
    project.write("1", "scale.txt")
    project.record("base", "--whole")
    project.record("drifted", "--whole", "--set", "onednn=off", "--set", "cudnn=off", NCCL_ALGO="Ring")
    project.record("sampled", "--set", "onednn=off", "--set", "cudnn=off")
    return project


def test_differences_are_ranked_by_the_evidence_and_none_is_called_proven(lab):
    report = lab.report("diff", "base", "sampled")
    support = {s["fact"]["name"]: s["support"] for s in report["suspicions"]}

    assert causes(report) == {("backend", "main.py", 9)} and not report["causes"][0]["proven"]
    assert (support["onednn"], support["cudnn"]) == ("likely", "unlikely")
    assert report["numerics"]["class"] == "rounding" and report["numerics"]["errors"][1] is None
    assert report["causes"][0]["code"] == "x = nn.functional.gelu(x)"
    assert report["pin"] == ["--set onednn=on"]
    assert (
        " ".join(report["closer_look"])
        == "samebits record -o closer --whole --ops 0:1 --steps 1 -- python main.py"
    )


def test_rounding_in_the_forward_pass_does_not_vouch_for_the_backward_pass(lab):
    lab.record("steeper", "--set", "onednn=off", SLOPE="1.5")

    report = lab.report("diff", "base", "steeper")

    assert report["numerics"] is None and report["closer_look"]
    assert f"main.py:{lab.line_of('gelu')}" in report["notes"][0]


def test_whole_recordings_are_checked_in_float64_layer_by_layer(lab):
    report = lab.report("diff", "base", "drifted")

    assert all(0 < error < 1e-6 for error in report["numerics"]["errors"]) and report["closer_look"] is None
    assert [layer["role"] for layer in report["layers"][:2]] == ["equal", "introduces"]
    assert [step for step, _ in report["by_step"]] == list(range(6))
    assert next(gap for gap in report["gaps"] if gap["name"] == "output of Net")["predictions"] == [0, 32]


@pytest.mark.parametrize(
    ("other", "tolerance", "code"),
    [
        ("base", [], 0),
        ("drifted", ["--rtol", "1e-3", "--atol", "1e-5"], 0),
        ("drifted", ["--atol", "1e-12"], 1),
        ("sampled", ["--rtol", "1e-3", "--atol", "1e-5"], 3),
    ],
)
def test_a_tolerance_makes_a_gate_that_passes_only_what_it_has_seen(lab, other, tolerance, code):
    report = lab.report("diff", "base", other, *tolerance)

    assert report["exit_code"] == code and (report["pin"] == []) == (code == 0)


def test_other_data_another_stream_and_moved_lines_are_told_apart(lab, project):
    base = str(lab.folder / "base")
    project.write("# A comment moves every line.\n" + (lab.folder / "main.py").read_text())
    project.write("1", "scale.txt")
    project.record("moved", "--steps", "4")
    project.record("reseeded", RESEED="1")
    project.write(TRAINING)
    project.write("2", "scale.txt")
    project.record("rescaled")
    moved, reseeded, rescaled = (
        project.report("diff", base, name) for name in ("moved", "reseeded", "rescaled")
    )

    assert (moved["verdict"], moved["complete"], moved["pin"]) == ("same", False, [])
    assert "through step 3" in moved["summary"]
    assert "other random numbers" in reseeded["summary"] and reseeded["first_difference"][
        "line"
    ] == lab.line_of("dropout")
    assert rescaled["suspicions"][0]["fact"]["name"] == "scale.txt" and rescaled["numerics"] is None
    assert causes(rescaled) == {("input", "main.py", lab.line_of("scale.txt"))}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text.replace('"format": 2', '"format": 99'), "Upgrade samebits"),
        (lambda text: text.replace("xxh3-64", "md5"), "md5 digests"),
        (lambda text: '{"name": "a web app"}', "is not a manifest"),
        (lambda text: text[:100], "is not a manifest"),
    ],
)
def test_a_foreign_or_newer_recording_is_refused(lab, project, change, message):
    manifest = shutil.copytree(lab.folder / "sampled", project.folder / "copy") / "manifest.json"
    manifest.write_text(change(manifest.read_text()))
    done = project.samebits("diff", str(lab.folder / "sampled"), "copy")

    assert done.returncode == 2 and message in done.stderr and "Traceback" not in done.stderr


def test_no_source_is_shown_from_outside_the_project_or_from_another_file(lab, project):
    project.write("secret = 'hunter2'\n" * 20)
    report = project.report("diff", str(lab.folder / "base"), str(lab.folder / "sampled"))

    assert report["causes"][0]["line"] == 9 and "hunter2" not in str(report)


def test_env_files_are_compared_also_as_a_windows_shell_saves_them(project):
    plain = project.report("env", API_KEY="hunter2")
    odd = project.report("env", "--set", "threads=7", OMP_DYNAMIC="true")
    (project.folder / "a.json").write_text(json.dumps(plain), encoding="utf-16")
    (project.folder / "b.json").write_text(json.dumps(odd), encoding="utf-8-sig")

    assert plain["environment"]["libraries"]["torch"].startswith("2.") and "hunter2" not in str(plain)
    assert (plain["exit_code"], [finding["rule"] for finding in odd["findings"]]) == (0, ["varying-threads"])
    assert project.report("diff", "a.json", "a.json")["exit_code"] == 0
    assert "leave OMP_DYNAMIC unset" in project.report("diff", "a.json", "b.json")["pin"]


GPU = {"GPU": "A100", "compute capability": "8.0", "driver": "535.54.03"}
CUDA = {"CUDA compiled": "12.4", "CUDA loaded": "12.4", "cuDNN compiled": "9.1.0", "cuDNN loaded": "9.1.0"}


@pytest.mark.parametrize(
    ("changes", "rules"),
    [
        ({}, []),
        ({"libraries": {"GPU architectures": "sm_70 compute_75"}}, []),
        ({"libraries": {"cuDNN loaded": "9.5.1"}}, ["library-mismatch"]),
        ({"libraries": {"cuBLAS loaded": "12.1.3 and 12.4.5"}}, ["library-mismatch"]),
        (
            {"libraries": {"cuBLAS loaded": "12.1.3"}, "packages": {"nvidia-cublas-cu12": "12.4.5.8"}},
            ["library-mismatch"],
        ),
        ({"packages": {"nvidia-cudnn-cu11": "9.1.0", "nvidia-cudnn-cu12": "9.1.0"}}, ["competing-wheels"]),
        ({"libraries": {"torch": "2.4.0+cu124"}, "packages": {"torch": "2.9.1"}}, ["shadowed-package"]),
        ({"hardware": {"driver": "470.82"}}, ["unusable-gpu"]),
        ({"libraries": {"GPU architectures": "sm_75 sm_86 sm_90"}}, ["unusable-gpu"]),
        ({"flags": {"cudnn_benchmark": "on", "cudnn_deterministic": "on"}}, ["contradictory-flags"]),
        ({"variables": {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "8"}}, ["contradictory-flags"]),
        ({"variables": {"CUBLAS_WORKSPACE_CONFIG": "4096:8"}}, ["ineffective-variable"]),
    ],
)
def test_mismatches(changes, rules):
    healthy = {"hardware": GPU, "libraries": CUDA, "variables": {}}
    sections = healthy | {name: healthy.get(name, {}) | facts for name, facts in changes.items()}

    assert [found.rule for found in mismatches(Environment(**sections, git=None))] == rules


@pytest.mark.parametrize(
    ("evidence", "likely"),
    [
        (Evidence("arithmetic", "defect", "convolution", on_gpu=(True, True)), {"cuDNN loaded"}),
        (Evidence("arithmetic", "rounding", "addmm", on_gpu=(True, True)), {"cuBLAS loaded"}),
        (
            Evidence("arithmetic", "reduced-precision", "addmm", on_gpu=(True, True)),
            {"cuBLAS loaded", "GPU matmul precision"},
        ),
        (Evidence("arithmetic", "rounding", "sum", on_gpu=(False, False)), {"threads"}),
        (Evidence("data", on_gpu=(True, True)), {"train.csv"}),
    ],
)
def test_the_evidence_decides_which_difference_is_likely(evidence, likely):
    names = {
        "libraries": ["cuDNN loaded", "cuBLAS loaded"],
        "flags": ["threads", "GPU matmul precision"],
        "packages": ["requests", "pillow"],
        "files": ["train.csv"],
    }
    facts = [Fact(section, name, "1", "2") for section in names for name in names[section]]

    assert {s.fact.name for s in rank(facts, [], evidence) if s.support == "likely"} == likely

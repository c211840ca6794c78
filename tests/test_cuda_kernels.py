"""What can be checked of the CUDA kernels without a GPU. `test_gpu_portable.py` has the rest."""

import re
import sys
from pathlib import Path

import pytest

from samebits.recording.events import Ops, Outcome
from samebits.recording.reader import stream

HERE = Path(__file__).parent
WITHOUT_A_GPU = "python", str(HERE / "without_a_gpu.py")
ANSWERS = dict(map(str.split, (HERE / "portable_answers.txt").read_text().splitlines()))
# Flushing, approximating, tensor cores, atomics, and what ptxas may fuse because it names no rounding.
FORBIDDEN = re.compile(
    r"\.ftz|\.approx|div\.full|tf32|\b(wg)?mma\b|\b(atom|red)\.|\b(add|sub|mul|mad)\.f(16|32|64)|\.r[zmp]\.f"
)

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Triton is for Linux")


@pytest.fixture
def project(project):
    project.environment |= {"PYTHONPATH": str(HERE)}
    return project


def answers(project, families, *way):
    words = *WITHOUT_A_GPU, *way, str(HERE / "portable_answers.py"), "|".join(families)
    return dict(map(str.split, project.output("samebits", "run", "--mode=portable", *words).splitlines()))


def assert_exact_code(folder):
    for architecture in ("sm_80", "sm_90"):
        kernels = {
            path.name: re.sub(r"//.*|\.file.*", "", path.read_text())
            for path in folder.glob(f"*{architecture}.ptx")
        }
        assert {name.partition("-")[0] for name in kernels} >= {"formula", "multiply", "_accumulate"}
        assert {name: found[0] for name, ptx in kernels.items() if (found := FORBIDDEN.search(ptx))} == {}
        # A product's chains are fused, and only the sums between chains are not.
        assert not any("mul.rn.f" in ptx for name, ptx in kernels.items() if name.startswith("multiply"))


@pytest.mark.parametrize(
    "families",
    [
        ["functions", "activations"],
        ["reductions", "convolutions", "resampling"],
        ["attention", "randomness", "sixteen_bits"],
        pytest.param(list(ANSWERS), marks=pytest.mark.slow),
    ],
    ids=lambda families: "+".join(families[:3]),
)
def test_kernels_compile_to_exact_instructions(project, families):
    assert answers(project, families, "compile", ".") == {family: ANSWERS[family] for family in families}
    assert_exact_code(project.folder)


def test_tritons_defaults_would_be_caught(project):
    project.write("""
        import triton, triton.language as tl, torch

        @triton.jit
        def contracted(x):
            tl.store(x, tl.load(x) + tl.load(x + 1))

        @triton.jit
        def approximate(x):
            tl.store(x, tl.sqrt(tl.load(x)) / 3)

        @triton.jit
        def reduced(x):
            square = x + tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)
            tl.store(square, tl.dot(tl.load(square), tl.load(square)))

        for kernel in (contracted, approximate, reduced):
            kernel[(1,)](torch.zeros(1024), enable_fp_fusion=kernel is contracted)
        """)
    project.output(*WITHOUT_A_GPU, "compile", ".", "main.py")

    assert [bool(FORBIDDEN.search(path.read_text())) for path in project.folder.glob("*.ptx")] == [True] * 6


QUICK = ["indexing", "norms", "ties", "losses"]


@pytest.mark.parametrize(
    "family",
    [family if family in QUICK else pytest.param(family, marks=pytest.mark.slow) for family in ANSWERS],
)
def test_interpreted_kernels_give_the_known_answers(project, family):
    assert answers(project, [family], "interpret") == {family: ANSWERS[family]}


def test_interpreted_kernels_match_the_reference(project):
    project.write("""
        import sys, pytest, conftest, hypothesis
        hypothesis.settings.register_profile("few", max_examples=12, parent=hypothesis.settings.default)
        chosen = "not large_products and not two_ulps and not sixteen_bits"
        sys.exit(pytest.main([sys.argv[1], "-q", "-k", chosen, "--hypothesis-profile=few", "-p", "no:cacheprovider", "-W", "ignore"]))
        """)

    assert " passed" in project.output(
        *WITHOUT_A_GPU, "interpret", "main.py", str(HERE / "test_portable_kernels.py")
    )


def test_a_script_for_a_gpu_gets_the_cpus_bits_on_the_simulated_one(project):
    project.write("""
    from portable_answers import *
    from samebits.transfers import constructors, simulation

    constructors.build_on_host_first()
    simulation.install()
    # The simulation lends the device's state to the CPU's generator, which portable ops take their keys from.
    simulation.Placement._draw = lambda self, op, args, kwargs: op.call(*args, **kwargs)
    torch.set_default_device("cuda")
    for name in "attention recurrence resampling indexing losses optimizers".split():
        torch.manual_seed(0)
        print(name, digest(QUESTIONS[name]()))
    """)
    lines = project.output("samebits", "run", "--mode=portable", "python", "main.py").splitlines()

    assert len(lines) == 6 and dict(map(str.split, lines)).items() <= ANSWERS.items()


AS_IF_ON_A_DEVICE = """
    import contextlib, itertools, sys, torch
    from samebits.frameworks.torch import device_digests, ops, tensors
    from samebits.probe import startup
    from samebits.transfers.simulation import runtime

    late = itertools.cycle([False, False, True])
    runtime.Event.query = lambda event: next(late)
    stream = runtime.Stream()
    vars(torch.cuda).update(Stream=runtime.Stream, current_stream=lambda: stream, is_current_stream_capturing=bool)
    torch.cuda.device = torch.cuda.stream = lambda which: contextlib.nullcontext()
    device_digests._pinned = lambda shape: torch.empty(shape, dtype=torch.int64)
    device_digests._is_ordinary = lambda tensor: True
    ops.summarise_fresh = lambda tensor: None
    """


def test_the_devices_digests_are_the_hosts(project):
    project.write(
        AS_IF_ON_A_DEVICE
        + """
    import random
    from samebits.frameworks.torch.device_digests import Digesters
    from samebits.recording.digest import digest_bytes, sample

    sizes = [0, 1, 17, 240, 241, 256, 1023, 1024, 1025, 1088, 1089, 2048, 8192, 8193, *random.Random(0).sample(range(30_000), 6)]
    raw = torch.randint(256, (40_000,), dtype=torch.uint8)
    values = [raw[:size] for size in sizes] + [raw[3:999], raw[:9000].view(90, 100).T, raw[0], raw[:2000] > 9]
    values += [raw[:4800].view(dtype) for dtype in (torch.bfloat16, torch.float32, torch.float64, torch.complex128)]
    expected = [(digest_bytes(block.data), sample(block.data, block.item_size)) for block in map(tensors.read, values)]
    digesters = Digesters(sys.exit)
    together, apart = digesters.submit(values), [digesters.submit([value]) for value in values]
    raw.zero_()

    assert together.result() == [ticket.result()[0] for ticket in apart] == expected
    """
    )

    project.output(*WITHOUT_A_GPU, "interpret", "main.py")


def test_digest_kernels_compile_and_a_device_that_gets_them_wrong_is_not_used(project):
    project.write(
        AS_IF_ON_A_DEVICE
        + """
    from samebits.frameworks.torch.device_digests import Digesters

    assert Digesters(print).submit([torch.ones(999)]) is None
    """
    )

    assert "its digests differ from the host's" in project.output(*WITHOUT_A_GPU, "compile", ".", "main.py")
    assert (
        sorted(path.name.partition("-")[0] for path in project.folder.glob("*.ptx"))
        == ["scramble"] * 2 + ["sum_blocks"] * 2
    )


@pytest.mark.parametrize("ops", ["none", "3:5"])
def test_a_recording_with_digests_from_the_device_equals_one_from_the_host(project, ops):
    project.write(
        AS_IF_ON_A_DEVICE
        + """
    tensors._digesters = None  # A CUDA build starts with them.
    if sys.argv[1] == "later":
        tensors.digest_on_devices(startup.running)
    reads, read = [], tensors._lies_in_order
    tensors._lies_in_order = lambda tensor: reads.append(step) or read(tensor)

    step = 0
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(20, 30), torch.nn.BatchNorm1d(30), torch.nn.Linear(30, 1))
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for step in range(7):
        model(torch.randn(8, 20)).square().mean().backward()
        optimizer.step()
    print(sum(step >= 3 for step in reads))
    """
    )
    command = *WITHOUT_A_GPU, "interpret", "main.py"
    copies = {
        way: int(project.record(way, f"--ops={ops}", r"--ignore-pattern=^\d+$", command=(*command, way)))
        for way in ("now", "later")
    }

    def events(way):
        found = [event for event in stream(project.folder / way) if isinstance(event, Ops | Outcome)]
        for event in found:
            if isinstance(event, Outcome):
                event.time = 0
        return found

    assert copies["now"] > copies["later"] == 0
    assert events("now") == events("later")
    assert project.report("diff", "now", "later")["verdict"] == "same"


def test_every_plan_of_a_product_gives_the_cpus_bits(project):
    project.write("""
        from product_plans import *
        from samebits.portable.cuda import products
        from samebits.portable.primitives import devices

        products._WORTH_A_COPY, products._CHAIN_BYTES, products._ENOUGH_PROGRAMS = 30_000, 12_000, 4
        for sizes in (1, 17, 700, 33), (2, 70, 130, 90), (1, 1, 900, 1), (3, 20, 0, 5), (1, 130, 40, 20):
            for factors in layouts(*sizes, torch.float32):
                devices.package_for = lambda device: "cpu"
                expected = product_bits(*factors)
                matmul._plan.cache_clear()
                devices.package_for = lambda device: "cuda"
                assert product_bits(*factors).equal(expected), (sizes, [t.stride() for t in factors])
                matmul._plan.cache_clear()
        """)

    project.output(*WITHOUT_A_GPU, "interpret", "main.py")

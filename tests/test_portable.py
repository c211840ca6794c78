"""Portable mode in real processes."""

import json
import math
import platform
import shutil
from pathlib import Path

import pytest

from samebits.settings import variables_for

HERE = Path(__file__).parent
PORTABLE = "--mode", "portable"
OTHER_MACHINE = {"OMP_NUM_THREADS": "1"}
if platform.machine() == "x86_64":
    OTHER_MACHINE |= {
        "ATEN_CPU_CAPABILITY": "default",
        "ONEDNN_MAX_CPU_ISA": "SSE41",
        "MKL_CBWR": "COMPATIBLE",
    }
    OTHER_MACHINE |= {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma,+f16c"}


def run_script(project, name, *words, options=PORTABLE, **variables):
    return project.output("samebits", "run", *options, "python", str(HERE / name), *words, **variables)


@pytest.mark.parametrize(
    ("options", "variables"),
    [(["--set=threads=3"], {}), (["--set=onednn=off"], OTHER_MACHINE)],
    ids=["this", "other"],
)
def test_every_machine_gives_the_known_answers(project, options, variables):
    answers = run_script(project, "portable_answers.py", options=[*PORTABLE, *options], **variables)

    assert answers.splitlines() == (HERE / "portable_answers.txt").read_text().splitlines()


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the variables steer x86 kernels")
def test_those_machines_disagree_without_portable_mode(project):
    here, there = (
        run_script(project, "portable_answers.py", "products", options=(), **v) for v in ({}, OTHER_MACHINE)
    )

    assert here != there


# Of equal values PyTorch's own kernels pick any.
PICKING = {
    "topk",
    "mode",
    "sort",
    "msort",
    "argsort",
    "kthvalue",
    "median",
    "nanmedian",
}
# Their statistics stay in float32.
ONLY_IN_SIXTEEN_BITS = PICKING | {
    "native_group_norm",
    "native_layer_norm",
    "native_batch_norm",
    "_native_batch_norm_legit",
}
# One sample of each has a result of a few numbers that nearly cancel, where PyTorch's roundings happen to do so too.
LUCKY = {"native_group_norm": 10, "nn.functional.hinge_embedding_loss": 6}
LUCKY["nn.functional.gelu"] = 3  # In its tanh form, 2.92 against 1.45.


def faults(lines, excused=()):
    return [
        line
        for line in lines
        if line["op"].partition(".")[0] not in excused
        and (
            "fault" in line
            or line.get("error", 0) > max(2, 2 * line.get("native", 0), LUCKY.get(line["op"], 0))
        )
    ]


def op_lines(project, *words):
    # The samples and the native errors depend on the kernels, so all x86 machines are to take the same.
    variables = variables_for({"cpu_isa": "avx2", "threads": "2", "MKL_CBWR": "COMPATIBLE"}, {})
    return list(
        map(
            json.loads,
            project.output("python", str(HERE / "op_samples.py"), *words, **variables).splitlines(),
        )
    )


@pytest.mark.parametrize("pattern", [r"nn\..*", r"(?!nn\.).*"], ids=["nn", "others"])
def test_pytorchs_own_samples_come_out_as_accurately_as_natively(project, pattern):
    lines = op_lines(project, "--samples=25", pattern)

    assert faults(lines) == []
    assert sum(line.get("samples", 0) > 0 for line in lines) > 0.75 * len(lines) > 75


def test_ops_on_integers_are_left_as_they_are(project):
    lines = op_lines(project, "--samples=2", "--dtype=int64")
    wrong = [line for line in faults(lines, PICKING) if "fault" in line or line["error"] == math.inf]

    assert wrong == [] != lines


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_all_samples_in_each_dtype(project, dtype):
    assert (
        faults(op_lines(project, f"--dtype={dtype}"), () if dtype == "float32" else ONLY_IN_SIXTEEN_BITS)
        == []
    )


@pytest.mark.slow
def test_no_op_that_is_let_through_depends_on_the_machine(project):
    script = "python", str(HERE / "op_samples.py")
    project.output(*script, "--samples=10", "--save=samples")
    here, there = (
        project.output(*script, "--digest=samples", **variables).splitlines()
        for variables in ({}, OTHER_MACHINE)
    )

    assert here == there != []


def test_an_unportable_op_stops_the_run_unless_it_is_allowed(project):
    project.write("""
        import torch
        x = torch.rand(4, 4, requires_grad=True)
        print("before", flush=True)
        torch.linalg.matrix_exp(x).sum().backward()
        print("after")
        """)
    stopped = project.samebits("run", *PORTABLE, "python", "main.py")

    assert (stopped.returncode, stopped.stdout) == (1, "before\n")
    assert "linalg_matrix_exp at main.py:4 has no portable kernel" in stopped.stderr
    assert "--allow linalg_matrix_exp" in stopped.stderr

    shutil.rmtree(project.folder / ".samebits")
    allowed = project.samebits("run", *PORTABLE, "--allow", "linalg_matrix_exp", "python", "main.py")
    (manifest,) = project.folder.glob(".samebits/runs/*.json")
    written = json.loads(manifest.read_text())

    assert allowed.stdout == "before\nafter\n"
    assert "this run is not portable" in allowed.stderr
    assert (written["mode"], written["settings"]["allow"]) == ("portable", "linalg_matrix_exp")
    assert written["environment"]["libraries"]["portable arithmetic"] == "1"
    assert project.run("--from", str(manifest)) == "before\nafter\n"


def test_no_way_around_the_portable_ops_is_open(project):
    project.write("""
        import threading, pytest, torch, samebits
        from torch import nn

        @torch.library.custom_op("early::twice", mutates_args=())
        def early(x: torch.Tensor) -> torch.Tensor:
            return x * 2

        def gelu(x):
            return nn.functional.gelu(x * 1.1 + 0.3).sum()

        x, layer = torch.randn(5, 3, 64), nn.TransformerEncoderLayer(64, 2, batch_first=True).eval()
        native = gelu(x), x.exp()
        with samebits.seed(0, "portable"):
            @torch.library.custom_op("late::twice", mutates_args=())
            def late(x: torch.Tensor) -> torch.Tensor:
                return x * 2

            complex = torch.tensor([1 + 2j])
            refused = [
                lambda: early(x), lambda: late(x), lambda: complex.sin(), lambda: complex.cumsum(0), lambda: complex.prod(), lambda: complex.logsumexp(0), lambda: torch.arange(3).i0(),
                lambda: torch.kaiser_window(9), lambda: torch.binomial(x.abs(), x.sigmoid()), lambda: x.to_mkldnn(),
            ]
            for call in refused:
                with pytest.raises(samebits.UnportableError):
                    call()
            assert (torch.arange(6).view(2, 3) @ torch.arange(3) + 1).tolist() == [6, 15]
            assert (torch.empty(2, 3, device="meta").exp() + 1).shape == (2, 3)

            portable, found = x.exp(), []
            assert not portable.equal(native[1])
            thread = threading.Thread(target=lambda: found.append(x.exp()))
            thread.start()
            thread.join()
            assert found[0].equal(portable)
            scripted = torch.jit.script(gelu)
            assert all(f(x).equal(gelu(x)) for f in [torch.compile(gelu), *[scripted] * 4])
            with torch.inference_mode():
                inferred = layer(x)
            assert inferred.equal(layer(x))
            torch.set_flush_denormal(True)
            assert torch.tensor(1e-20) * 1e-20 > 0
        assert x.exp().equal(native[1]) and complex.sin().numel()
        """)

    project.output("python", "main.py")


def test_a_sample_does_not_depend_on_its_batch(project):
    project.write("""
        import torch, transformers
        from torch import nn

        vision = nn.Sequential(nn.Conv2d(3, 24, 3), nn.GroupNorm(4, 24), nn.SiLU(), nn.Conv2d(24, 24, 3, groups=24), nn.AdaptiveAvgPool2d(3), nn.Flatten(), nn.Linear(216, 7), nn.Softmax(1))
        gru = nn.GRU(300, 20, batch_first=True)
        for model, x in [(vision, torch.randn(37, 3, 20, 20)), (lambda x: gru(x)[0], torch.randn(37, 4, 300)), (lambda x: x.var(1) + x.sum(1), torch.randn(37, 9000))]:
            assert all(model(x[n : n + size]).equal(model(x)[n : n + size]) for n, size in [(0, 1), (36, 1), (5, 17)])

        gpt = transformers.GPT2LMHeadModel(transformers.GPT2Config(vocab_size=500, n_embd=160, n_layer=2, n_head=4)).eval()
        tokens = torch.randint(500, (3, 150))
        whole = gpt(tokens).logits
        start = gpt(tokens[1:2, :140], use_cache=True)
        assert start.logits.equal(whole[1:2, :140])
        assert gpt(tokens[1:2, 140:141], past_key_values=start.past_key_values).logits.equal(whole[1:2, 140:141])
        """)

    project.run(*PORTABLE)


def test_each_way_to_a_result_gives_the_same_bits(project):
    shutil.copy(HERE / "portable_answers.py", project.folder)
    project.write("""
        import inspect, torch
        from torch.nn.attention import SDPBackend, sdpa_kernel
        from torch.utils.checkpoint import checkpoint
        from portable_answers import OPTIMIZERS, attention, digest, small_model, train, with_gradients

        def seeded(ask):
            torch.manual_seed(0)
            return digest(ask())

        def trained(kind, layout=torch.contiguous_format, **options):
            return seeded(lambda: train(model := small_model().to(memory_format=layout), kind(model.parameters(), lr=0.01, **options)))

        for kind in OPTIMIZERS:
            ways = [{way: True} for way in ("foreach", "fused") if way in inspect.signature(kind).parameters]
            assert {trained(kind, **way) for way in ways} == {trained(kind, foreach=False)}, kind
        assert trained(torch.optim.Adam, torch.channels_last) == trained(torch.optim.Adam)

        def scaled(fused):
            model, scaler = torch.nn.Linear(3, 3), torch.amp.GradScaler("cpu")
            optimizer = torch.optim.AdamW(model.parameters(), fused=fused)
            for size in (1, 1e38, 1):
                optimizer.zero_grad()
                scaler.scale(model(torch.ones(3) * size).sum()).backward()
                scaler.step(optimizer)
                scaler.update()
            return list(model.parameters())

        assert seeded(lambda: scaled(True)) == seeded(lambda: scaled(False))
        with sdpa_kernel(SDPBackend.MATH):
            in_steps = seeded(attention)
        assert in_steps == seeded(attention)
        dropping = lambda x: torch.dropout(x, 0.5, True).sin()
        assert seeded(lambda: with_gradients(lambda x: checkpoint(dropping, x, use_reentrant=False), (99,))) == seeded(lambda: with_gradients(dropping, (99,)))
        """)

    project.run(*PORTABLE)


def test_the_optimizers_in_one_pass_take_pytorchs_steps(project):
    project.write("""
        import torch, samebits

        def trained(kind, **options):
            weight = torch.linspace(-1, 1, 50, dtype=torch.float64).requires_grad_()
            optimizer = kind([weight], lr=0.1, **options)
            for step in range(9):
                weight.grad = (weight.detach() * (step + 1)).sin()
                optimizer.step()
            return weight

        adam = {"betas": (0.8, 0.7), "amsgrad": True}
        for kind, own in [(torch.optim.Adam, adam), (torch.optim.AdamW, adam), (torch.optim.SGD, {"momentum": 0.8, "nesterov": True}), (torch.optim.SGD, {"momentum": 0.5, "dampening": 0.2})]:
            for options in ({"weight_decay": 0}, {"weight_decay": 0.3, "maximize": True, **own}):
                with samebits.seed(0, "portable"):
                    portable = trained(kind, **options)
                torch.testing.assert_close(portable, trained(kind, **options), rtol=1e-11, atol=1e-11)
        """)

    project.output("python", "main.py")


def test_draws_follow_their_distributions(project):
    project.write("""
        import torch
        from scipy import stats
        from torch import distributions

        def empty():
            return torch.empty(20_000)

        continuous = [
            (empty().uniform_(-2, 3), stats.uniform(-2, 5)), (empty().normal_(1, 2), stats.norm(1, 2)), (empty().exponential_(4), stats.expon(0, 0.25)),
            (empty().cauchy_(1, 2), stats.cauchy(1, 2)), (empty().log_normal_(0, 0.5), stats.lognorm(0.5)),
            (torch.nn.init.trunc_normal_(empty(), 1, 2, 0, 6), stats.truncnorm(-0.5, 2.5, 1, 2)),
            *((distributions.Gamma(a, 1.0).sample([20_000]), stats.gamma(a)) for a in (0.3, 7.0)),
            (distributions.Beta(2.0, 0.7).sample([20_000]), stats.beta(2, 0.7)),
        ]
        weights = torch.tensor([0.5, 0, 0.2, 0.3])
        weighted = stats.rv_discrete(values=(range(4), [0.5, 0, 0.2, 0.3]))
        discrete = [
            (empty().bernoulli_(0.3), stats.bernoulli(0.3)), (empty().geometric_(0.2), stats.geom(0.2)), (torch.randint(-3, 9, [20_000]), stats.randint(-3, 9)),
            *((torch.poisson(empty().fill_(rate)), stats.poisson(rate)) for rate in (0.5, 9.9, 10, 400)),
            (weights.multinomial(20_000, True), weighted), (weights.expand(20_000, 4).multinomial(2)[:, 0], weighted),
            (torch.stack([torch.randperm(5)[2] for _ in range(3000)]), stats.randint(0, 5)), (torch.dropout(empty().fill_(1), 0.3, True) > 0, stats.bernoulli(0.7)),
        ]
        # A discrete draw becomes a uniform one when it is spread over its step of the distribution function.
        spread = [law.cdf(k := x.double().numpy()) - law.pmf(k) * stats.uniform.rvs(size=len(x), random_state=0) for x, law in discrete]
        p_values = [stats.kstest(u, "uniform").pvalue for u in (*(law.cdf(x.numpy()) for x, law in continuous), *spread)]
        assert min(p_values) > 1e-3, p_values
        assert torch.rand(100_000, dtype=torch.bfloat16).max() < 1
        """)

    project.run(*PORTABLE)


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_workers_compute_portably_after_the_parent_has_used_its_threads(project, start):
    project.write("""
        import sys, torch

        def transform(n):
            image = (torch.arange(600 * 600.0).view(600, 600) * (n + 1) / 1e4).sin()
            return (image @ image).sum(0)

        class Images(torch.utils.data.Dataset):
            __len__, __getitem__ = lambda self: 2, lambda self, n: transform(n)

        if __name__ == "__main__":
            expected = torch.stack([transform(0), transform(1)])
            loader = torch.utils.data.DataLoader(Images(), num_workers=2, multiprocessing_context=sys.argv[1])
            assert torch.cat(list(loader)).equal(expected)
        """)

    project.output("samebits", "run", *PORTABLE, "python", "main.py", start)


def test_kernels_are_compiled_once_and_an_odd_machine_is_refused(project, tmp_path):
    project.write("""
        import sys, torch
        if sys.argv[1:]:  # As a library does that was built with fast-math.
            torch._C.set_flush_denormal(True)
        try:
            torch.ones(3).sum()
        except Exception:
            pass
        print(torch.ones(3).sum().item())
        """)
    cache = {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    first, second, odd = (
        project.samebits("run", *PORTABLE, "python", "main.py", *words, **cache)
        for words in ([], [], ["odd"])
    )

    assert first.stdout == second.stdout == "3.0\n"
    assert "compiling portable kernels" in first.stderr
    assert "compiling" not in second.stderr
    assert (odd.returncode, odd.stdout) == (1, "")
    assert "fails its known-answer test" in odd.stderr


def test_the_other_verbs_see_a_portable_run(project):
    project.write("""
        import torch
        model = torch.nn.Sequential(torch.nn.Linear(300, 90), torch.nn.GELU(), torch.nn.Dropout(), torch.nn.Linear(90, 1))
        optimizer = torch.optim.Adam(model.parameters())
        for _ in range(4):
            model(torch.randn(50, 300)).square().mean().backward()
            optimizer.step()
        """)
    project.record("here", *PORTABLE)
    project.record("there", *PORTABLE, **OTHER_MACHINE)
    project.record("seeded", *PORTABLE, "--seed=1")
    unseeded = project.check("--set=portable=on")

    assert project.report("diff", "here", "there")["verdict"] == "same"
    assert project.report("diff", "here", "seeded")["verdict"] == "differs"
    assert {cause["kind"] for cause in unseeded["causes"]} == {"unseeded-rng"}


@pytest.mark.parametrize(
    "source", ["import jax; jax.numpy.ones(3).sum()", "import tensorflow as tf; tf.ones(3) + 1"]
)
def test_other_frameworks_are_refused(project, source):
    project.write(source)
    done = project.samebits("run", *PORTABLE, "python", "main.py")

    assert done.returncode == 1
    assert "portable mode is for PyTorch only" in done.stderr


def test_ranks_sum_in_one_order(project):
    project.write("""
        import torch, torch.distributed as dist
        from torch.distributed import _functional_collectives as functional
        from torch.distributed.fsdp import fully_shard

        dist.init_process_group("gloo")
        rank, size = dist.get_rank(), dist.get_world_size()
        torch.manual_seed(0)
        terms = torch.randn(size, 9000) * 2.0 ** torch.randint(-20, 20, (size, 9000))
        summed, rooted, part = terms[rank].clone(), terms[rank].clone(), torch.empty(9000 // size)
        dist.all_reduce(summed, async_op=True).wait()
        dist.reduce(rooted, 1, dist.ReduceOp.MAX)
        dist.reduce_scatter_tensor(part, terms[rank])
        assert summed.equal(terms.sum(0)) and part.equal(summed.chunk(size)[rank])
        assert rooted.equal(terms.amax(0) if rank == 1 else terms[rank])
        dist.reduce_scatter(part.zero_(), list(terms[rank].chunk(size)))
        assert part.equal(summed.chunk(size)[rank])
        for few in terms[:, 0], terms[:, :0], terms[:, :2], terms[:, :35].view(size, 5, 7).mT, terms[:, :50].bfloat16():
            dist.all_reduce(own := few[rank].clone(), dist.ReduceOp.AVG)
            assert own.equal(few.mean(0))
        dist.reduce_scatter(uneven := torch.empty(rank * 2), list(terms[rank, :6].split([0, 2, 4])))
        assert uneven.equal(summed[:6].split([0, 2, 4])[rank])
        world = dist.group.WORLD
        assert functional.reduce_scatter_tensor(terms[rank], "sum", 0, world).equal(part)
        assert functional.all_reduce_coalesced([terms[rank], part], "sum", world)[0].equal(summed)

        def trained(wrap):
            torch.manual_seed(0)
            model = torch.nn.Sequential(torch.nn.Linear(30, 999), torch.nn.Tanh(), torch.nn.Linear(999, 3))
            wrapped, batches = wrap(model), torch.randn(3, size, 8, 30)
            optimizer = torch.optim.AdamW(wrapped.parameters())
            for batch in batches:
                wrapped(batch[rank]).square().mean().backward()
                optimizer.step()
            return wrapped(batches[0, 0])

        parallel = [trained(lambda model: torch.nn.parallel.DistributedDataParallel(model, bucket_cap_mb=cap)) for cap in (25, 0.001)]
        assert parallel[0].equal(parallel[1])
        torch.testing.assert_close(trained(fully_shard), parallel[0])
        sharded = torch.nn.init.trunc_normal_(fully_shard(torch.nn.Linear(50, 6)).weight, 5, 1, 4, 7).full_tensor()
        assert 4 <= sharded.min() < 4.5 and 6.5 < sharded.max() <= 7
        dist.destroy_process_group()
        """)

    project.output(
        "samebits",
        "run",
        *PORTABLE,
        "torchrun",
        "--nproc-per-node=3",
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=127.0.0.1:0",
        "main.py",
    )


def test_what_works_natively_works_and_what_is_rejected_is_rejected(project):
    project.write("""
        import io, pytest, torch, samebits, transformers
        from torch import nn
        from torch.nn import functional as F

        torch.manual_seed(0)
        x, images, tied = torch.randn(5, 3, 4, dtype=torch.float64), torch.randn(2, 4, 6, 6), torch.randint(5, (7, 90)).float()
        layers = [kind(4, 6, 2, bidirectional=True).double() for kind in (nn.LSTM, nn.GRU, nn.RNN)]
        conv, cell = nn.Conv2d(4, 2, 3), nn.GRUCell(4, 3).double()
        sizes = {"vocab_size": 9, "hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "num_key_value_heads": 2}
        experts = transformers.MixtralModel(transformers.MixtralConfig(**sizes)).eval()

        def penalty(layer):
            given = x.clone().requires_grad_()
            output = layer(nn.utils.rnn.pack_padded_sequence(given, [5, 4, 2]))[0].data
            (slope,) = torch.autograd.grad(output.sin().sum(), given, create_graph=True)
            return torch.autograd.grad(slope.square().sum(), list(layer.parameters()))

        def traced(module, example):
            torch.jit.save(found := torch.jit.trace(module, example), io.BytesIO())
            return found(example * 2)

        def results():
            return [
                *map(penalty, layers), traced(conv, images), traced(cell, x[0]),
                torch.func.grad(lambda x: layers[0](x)[0].sum() + x.abs().log10().sum())(x),
                F.batch_norm(x.transpose(1, 2), None, None, training=True).view(5, -1),
                torch.autograd.grad(experts(torch.arange(9)[None])[0][..., 0].sum(), list(experts.parameters())),
                torch.linalg.lstsq(x.mT[0], x.mT[1], driver="gels")[:2], images.clone().index_add_(1, torch.tensor([1, 1]), images[:, :2]),
            ]

        rejected = [
            lambda: nn.LSTMCell(4, 3)(torch.ones(1, 4), (torch.ones(2, 3),) * 2), lambda: conv(images[:, :3]), lambda: x[0] @ x[0],
            lambda: nn.grad.conv2d_weight(images, (2, 4, 3, 3), torch.ones(2, 2, 40, 40)), lambda: x + x.mT,
            lambda: F.scaled_dot_product_attention(images, images, images, torch.ones(6, 6).long()),
            lambda: F.cross_entropy(x[0], torch.tensor([0, 1, 4])), lambda: x.index_add(0, torch.tensor([5]), x[:1]),
        ]
        native = results()
        samebits.seed(0, "portable")
        samebits.seed(1)
        torch.testing.assert_close(results(), native, rtol=1e-4, atol=1e-5)
        for largest in (True, False):
            assert tied.topk(30, largest=largest).indices.equal(tied.sort(descending=largest, stable=True).indices[:, :30])
        for call in rejected:
            with pytest.raises((RuntimeError, IndexError)):
                call()
        with pytest.raises(samebits.UnportableError):
            x.i0()
        """)

    project.output("python", "main.py")


def test_unusual_arguments_get_pytorchs_results_and_errors(project):
    project.write("""
        from math import inf, nan
        import pytest, torch, samebits
        from torch import nn, tensor
        from torch.nn import functional as F

        torch.manual_seed(0)
        x, images, index, z = torch.randn(6, 5), torch.randn(2, 4, 10, 10), torch.randint(6, (3, 4)), torch.randn(7, dtype=torch.cdouble)
        large, sparse, holed = torch.full((3,), 6e4).half(), x.relu().to_sparse(), images.clone()
        holed[..., 0, 0] = nan
        cell, layers = nn.GRUCell(5, 5), [nn.LSTM(5, 5), nn.GRU(5, 5), nn.LSTMCell(5, 5)]

        def gradient(function, given):
            given = given.clone().requires_grad_()
            return torch.autograd.grad(function(given).sum(), given)

        def under_autocast(layer):
            with torch.autocast("cpu", torch.bfloat16):
                return layer(x.bfloat16())[0].float()

        def stepped(weight):
            weight.grad = weight * 2
            torch.optim.SGD([weight], 0.1).step()
            return weight

        accepted = [
            lambda: gradient(lambda x: x[index.T], x),
            lambda: torch.gru_cell(x, x, cell.weight_ih, cell.weight_hh, None, cell.bias_hh),
            lambda: [reduce(large, 0, out=torch.empty(0)) for reduce in (torch.sum, torch.cumsum, torch.prod)],
            lambda: tensor([5, 2**63 + 2**39 + 1], dtype=torch.uint64) * 1.0 - tensor([0, 2.0**63]),
            lambda: (index.addcmul(index, index, value=2.0), torch.linspace(0.5, 10.7, 5, dtype=torch.int64)),
            lambda: gradient(torch.det, tensor([[[1.0, 2], [2, 4]], [[2, 1], [0, 1]]])),
            lambda: [F.grid_sample(holed, torch.full((2, 1, 1, 2), place), align_corners=True) for place in (-1.0, 1.0, 5.0)],
            lambda: F.interpolate(images, scale_factor=1.05, mode="bilinear", antialias=True),
            lambda: torch.cdist(tensor([[inf, 0]]), tensor([[-1.0, 2], [1, 2]])),
            lambda: gradient(lambda table: F.embedding_bag(tensor([0, 1]), table, tensor([0, 1, 1]), mode="max"), torch.zeros(3, 2)),
            lambda: gradient(lambda table: F.embedding_bag(index, table, mode="sum", sparse=True), x.bfloat16())[0].to_dense(),
            lambda: F.conv2d(torch.ones(12, 12, 4).permute(2, 1, 0), images).is_contiguous(),
            lambda: (x.long() + sparse, x + sparse.double()),
            lambda: (1 - z, 1 / z, z * 1e200 / (z.flip(0) * 1e200), stepped(z.clone())),
            lambda: F.scaled_dot_product_attention(images, images, images[:, :2], enable_gqa=True),
        ]
        rejected = [
            *(lambda f=f: gradient(lambda x: f(x * 1, -0.5, True), x) for f in (F.leaky_relu, F.elu, F.celu)),
            lambda: F.softshrink(x, -1), lambda: F.huber_loss(x, x, delta=0), lambda: F.smooth_l1_loss(x, x, beta=-1), lambda: x.polygamma(-1),
            lambda: index.add(index, alpha=0.5), lambda: index.norm(inf), lambda: F.layer_norm(index, [4]), lambda: F.pdist(x[0]),
            lambda: index[:, :3].det(), lambda: torch.linalg.solve(x[:3, :3], index), lambda: torch.cholesky_solve(index, x[:3, :3]),
            lambda: sparse + x[:3].to_sparse(), lambda: x.clone().geometric_(1.5),
            lambda: torch.randint(-5, 5, [3], dtype=torch.uint8), lambda: torch.randperm(300, dtype=torch.uint8),
        ]

        def results():
            for call in rejected:
                with pytest.raises(RuntimeError):
                    call()
            return [call() for call in accepted], [under_autocast(layer) for layer in layers]

        native = results()
        samebits.seed(0, "portable")
        portable = results()
        torch.testing.assert_close(portable[0], native[0], equal_nan=True)
        torch.testing.assert_close(portable[1], native[1], rtol=0, atol=0.03)
        for call in (lambda: x.unfold(1, 3, 1).mul_(2), lambda: x ** (2 + 0j), lambda: torch.func.grad(torch.det)(x[:5])):
            with pytest.raises(samebits.UnportableError):
                call()

        # PyTorch picks other pixels for these in one layout than in the other.
        for image, options in [(torch.randn(1, 4, 40, 40), {"scale_factor": 2.02}), (torch.randn(1, 4, 2, 200).double(), {"size": (82, 200)})]:
            enlarged = F.interpolate(image, **options)
            assert enlarged.equal(F.interpolate(image.contiguous(memory_format=torch.channels_last), **options))
            (uses,) = gradient(lambda image: F.interpolate(image, **options), image)
            torch.testing.assert_close((uses * image).sum(), enlarged.sum())
        """)

    project.output("python", "main.py")

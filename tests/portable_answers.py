"""Prints a digest for each family of ops and for small models. Run it in portable mode, on any machine.

    python portable_answers.py [PATTERN [DEVICE]]

`portable_answers.txt` is its output under version 1 of the arithmetic, and changes only with that version.
"""

import hashlib
import re
import sys

import torch
from torch import nn
from torch.nn import functional as F
from torch.utils._pytree import tree_leaves

QUESTIONS = {}


def question(function):
    QUESTIONS[function.__name__] = function
    return function


def with_gradients(function, *shapes, dtype=torch.float32):
    """Of a function or a module, on random inputs."""
    inputs = [torch.randn(shape, dtype=dtype, requires_grad=True) for shape in shapes]
    results = [t for t in tree_leaves(function(*inputs)) if isinstance(t, torch.Tensor)]
    live = [t for t in results if t.requires_grad]
    weights = list(function.parameters()) if isinstance(function, nn.Module) else []
    gradients = (
        torch.autograd.grad(live, inputs + weights, [torch.randn(t.shape, dtype=t.dtype) for t in live])
        if live
        else ()
    )
    return results, gradients, list(function.buffers()) if weights else []


def each(functions, *shapes, **options):
    return [with_gradients(function, *shapes, **options) for function in functions]


def named(owner, names):
    return [getattr(owner, name) for name in names.split()]


@question
def arithmetic():
    binary = named(torch, "add sub mul div maximum minimum atan2 hypot logaddexp xlogy pow fmod remainder")
    fused = [
        lambda a, b: a.add(b, alpha=0.3),
        lambda a, b: a.lerp(b, 0.7),
        lambda a, b: a.addcmul(a, b, value=0.1),
        lambda a, b: a.addcdiv(a, b, value=3),
    ]
    scalar = [
        lambda a, b: (a / 3 + 2 / b) ** 2,
        lambda a, b: a.abs() ** 1.7 + 2**b,
        lambda a, b: a.clamp(-0.5, 0.5) - b,
    ]
    return each(binary + fused + scalar, (9, 37), (37,))


@question
def bounds():
    """Gradients at ties."""
    ways = [
        lambda x: x.clamp(0, 1),
        lambda x: x.clamp_min(0),
        lambda x: x.clamp_max_(1),
        torch.relu,
        F.hardtanh,
        torch.abs,
        torch.amax,
    ]
    ways += [lambda x, f=f: f(x, x.flip(0)) for f in named(torch, "clamp fmax fmin maximum minimum")]
    return each([lambda x, way=way: way(x + (x.round() - x).detach()) for way in ways], (99,))


@question
def functions():
    names = "exp exp2 expm1 log log2 log10 log1p sqrt rsqrt reciprocal sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh sigmoid erf erfc erfinv lgamma digamma logit"
    return [each(named(torch, names), (300,), dtype=dtype) for dtype in (torch.float32, torch.float64)]


@question
def activations():
    names = "relu relu6 leaky_relu elu selu celu gelu silu mish softplus softsign logsigmoid hardswish hardsigmoid hardtanh glu"
    return each([*named(F, names), nn.GELU("tanh"), nn.PReLU(6)], (5, 6, 38))


@question
def reductions():
    plain = named(torch, "sum mean var std norm amax amin median")
    along = [
        lambda x, f=f, d=d: f(x, d)
        for f in named(torch, "sum mean var logsumexp cumsum softmax log_softmax")
        for d in (0, 2)
    ]
    return each(
        [
            *plain,
            *along,
            lambda x: x.sum((0, 2)),
            lambda x: x.norm(3, 1),
            lambda x: x[..., :9].cumprod(2),
            lambda x: x.prod(1),
        ],
        (3, 5, 4200),
    )


@question
def products():
    return (
        each(
            [
                torch.matmul,
                lambda a, b: torch.einsum("bij,jk->kbi", a, b),
                lambda a, b: a.transpose(0, 1) @ b[:, 0],
                lambda a, b: torch.cdist(a, b.T),
            ],
            (3, 50, 300),
            (300, 70),
        ),
        with_gradients(nn.Linear(130, 33), (4, 7, 130)),
        with_gradients(nn.Bilinear(5, 6, 7), (4, 5), (4, 6)),
    )


@question
def convolutions():
    flat = [
        nn.Conv2d(16, 20, 3, padding=1),
        nn.Conv2d(16, 8, 4, 2, 1, groups=2),
        nn.Conv2d(16, 16, 3, 1, 2, 2, groups=16),
        nn.ConvTranspose2d(16, 3, 3, 2, 1, 1),
    ]
    return (
        each(flat, (3, 16, 13, 11)),
        with_gradients(nn.Conv1d(3, 5, 7, 3), (2, 3, 50)),
        with_gradients(nn.Conv3d(3, 4, 3, padding=1), (2, 3, 4, 5, 6)),
    )


@question
def norms():
    layers = [
        nn.BatchNorm2d(6),
        nn.BatchNorm2d(6).eval(),
        nn.LayerNorm(33),
        nn.GroupNorm(2, 6),
        nn.InstanceNorm2d(6, affine=True),
        nn.RMSNorm(33),
    ]
    weighted = [
        nn.utils.parametrizations.weight_norm(nn.Linear(33, 4)),
        nn.utils.parametrizations.spectral_norm(nn.Linear(33, 4)),
    ]
    return each([*layers, *weighted, F.normalize], (4, 6, 5, 33))


@question
def attention():
    options = [{}, {"is_causal": True}, {"dropout_p": 0.2}, {"attn_mask": torch.rand(20, 20) < 0.5}]
    attending = [
        lambda *qkv, chosen=chosen: F.scaled_dot_product_attention(*qkv, **chosen) for chosen in options
    ]
    return each(attending, *[(2, 3, 20, 8)] * 3), with_gradients(
        nn.TransformerEncoderLayer(16, 2, 32, batch_first=True), (3, 9, 16)
    )


@question
def recurrence():
    layers = [
        nn.LSTM(5, 18, 2, dropout=0.1, bidirectional=True),
        nn.GRU(5, 18, batch_first=True),
        nn.RNN(5, 18),
    ]
    packed = with_gradients(lambda x: layers[0](nn.utils.rnn.pack_padded_sequence(x, [7, 4, 2])), (7, 3, 5))
    return each(layers, (7, 3, 5)), each([nn.LSTMCell(5, 6), nn.GRUCell(5, 6)], (3, 5)), packed


@question
def projections():
    return with_gradients(nn.LSTM(5, 18, proj_size=3), (7, 3, 5))


@question
def losses():
    classes, labels = torch.randint(9, (40,)), torch.randint(1, 9, (2, 5))
    pairs = named(
        F, "mse_loss l1_loss huber_loss smooth_l1_loss cosine_similarity binary_cross_entropy_with_logits"
    )
    pairs += [
        lambda a, b: F.binary_cross_entropy(a.sigmoid(), b.sigmoid()),
        lambda a, b: F.kl_div(a.log_softmax(1), b.softmax(1), reduction="batchmean"),
    ]
    picks = [
        lambda x: F.cross_entropy(x, classes, torch.rand(9), ignore_index=2, label_smoothing=0.1),
        lambda x: F.multi_margin_loss(x, classes),
    ]
    picks += [lambda x: F.ctc_loss(x.view(20, 2, 9).log_softmax(2), labels, [20, 15], [5, 3])]
    return each(pairs, (40, 9), (40, 9)), each(picks, (40, 9))


@question
def resampling():
    layers = [
        nn.MaxPool2d(3, 2, 1),
        nn.AvgPool2d(3, 2, 1),
        nn.AdaptiveAvgPool2d(5),
        nn.AdaptiveMaxPool2d(5),
        nn.ReflectionPad2d(3),
        nn.ReplicationPad2d(2),
        nn.Unfold(3),
    ]
    layers += [nn.Upsample(scale_factor=1.7, mode=mode) for mode in ("nearest", "bilinear", "bicubic")]
    layers += [
        lambda x: F.interpolate(x, 5, mode="bilinear", antialias=True),
        lambda x: F.grid_sample(x, F.affine_grid(x[:, 0, :2, :3], x.shape, False), align_corners=False),
    ]
    return each(layers, (2, 3, 12, 13))


@question
def rounding_edges():
    """Where PyTorch's own kernels look exact, and are not."""
    huge, picks = (
        torch.full((64,), 1e30),
        [
            F.interpolate(torch.arange(2.0)[None, None], size, mode="nearest-exact")
            for size in (41, 47, 55, 83)
        ],
    )
    return picks, huge.fmod(1e-10), huge % -1e-10, huge // 1e-10


@question
def indexing():
    index = torch.randint(7, (50,))
    picking = [
        lambda x: x[index],
        lambda x: x[index, index],
        lambda x: F.embedding(index, x),
        lambda x: x.gather(1, index.expand(50, -1)),
    ]
    picking += [
        lambda x: x[:7].index_add(0, index, x),
        lambda x: F.embedding_bag(index.view(10, 5), x),
        lambda x: x.scatter_reduce(0, index[:, None].expand(-1, 20), x, "mean"),
    ]
    return each(picking, (50, 20))


@question
def ties():
    x = torch.randint(4, (3, 500)).float()
    return (
        x.sort(),
        x.sort(descending=True),
        x.topk(7),
        x.topk(200, largest=False),
        x.kthvalue(99),
        x.median(1),
        x.mode(1),
        x.max(1),
        x.argmin(),
    )


@question
def randomness():
    x, own = torch.empty(200), torch.Generator(torch.get_default_device()).manual_seed(5)
    fills = [
        getattr(x.clone(), name)()
        for name in ("uniform_", "normal_", "exponential_", "cauchy_", "log_normal_", "bernoulli_", "random_")
    ]
    weights = [
        nn.init.trunc_normal_(x.clone(), std=0.02),
        nn.init.orthogonal_(torch.empty(9, 6)),
        nn.init.kaiming_normal_(torch.empty(9, 6)),
    ]
    picks = [
        torch.randint(1 << 40, (9,)),
        torch.randperm(50, generator=own),
        torch.rand(3, 9).multinomial(4),
        torch.rand(9).multinomial(40, True),
    ]
    shaped = [
        torch.poisson(torch.arange(40.0)),
        torch.distributions.Beta(0.4, 2.0).sample((30,)),
        F.dropout(torch.ones(99), 0.3),
        F.gumbel_softmax(torch.ones(4, 9)),
    ]
    return (
        fills,
        weights,
        picks,
        shaped,
        torch.rand(50, dtype=torch.bfloat16),
        torch.linspace(-1, 3, 77),
        torch.arange(0, 9, 0.13),
        torch.hann_window(33),
    )


@question
def linear_algebra():
    return each(
        [
            torch.linalg.qr,
            torch.inverse,
            torch.det,
            lambda a: torch.linalg.solve(a, a[..., :2] + 1),
            lambda a: torch.linalg.cholesky(a @ a.mT),
        ],
        (2, 5, 5),
    )


@question
def waves():
    def rotated(x):
        turns = torch.polar(torch.ones(20), torch.arange(20.0))
        return torch.view_as_real(torch.view_as_complex(x.view(3, -1, 20, 2)) * turns / (turns + 2))

    spectra = [
        lambda x: x.stft(40, window=torch.hann_window(40), return_complex=True).abs(),
        lambda x: torch.fft.irfft2(torch.fft.rfft2(x) * 0.3j),
    ]
    return each([rotated, *spectra], (3, 200))


@question
def sparse():
    index = torch.randint(9, (2, 40))
    graph = torch.sparse_coo_tensor(index, torch.randn(40), (9, 9), check_invariants=True)
    found = [
        with_gradients(lambda x, edges=edges: torch.sparse.mm(edges, x), (9, 20))
        for edges in (graph, graph.coalesce())
    ]
    for kind in (torch.optim.SGD, torch.optim.SparseAdam, torch.optim.Adagrad):
        table = nn.Embedding(9, 20, sparse=True)
        optimizer = kind(table.parameters(), lr=0.1)
        for rows in index:
            table(rows).sin().sum().backward()
            optimizer.step()
        found.append(table.weight)
    return found


def small_model():
    return nn.Sequential(
        nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.GELU(), nn.Flatten(), nn.Dropout(), nn.Linear(288, 5)
    )


def train(model, optimizer, dtype=torch.float32):
    for _ in range(7):  # RAdam changes its rule at the sixth step.
        optimizer.zero_grad()
        F.cross_entropy(model(torch.randn(6, 3, 8, 8, dtype=dtype)), torch.randint(5, (6,))).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()
    return list(model.state_dict().values())


OPTIMIZERS = named(
    torch.optim, "SGD Adam AdamW Adagrad Adadelta Adamax ASGD NAdam RAdam RMSprop Rprop Adafactor"
)


@question
def optimizers():
    return [train(model := small_model(), kind(model.parameters(), lr=0.01)) for kind in OPTIMIZERS]


@question
def sixteen_bits():
    halves = torch.float16, torch.bfloat16
    return [
        train(model := small_model().to(dtype), torch.optim.SGD(model.parameters(), 0.1, 0.9), dtype)
        for dtype in halves
    ]


@question
def autocast():
    with torch.autocast("cpu", torch.bfloat16):
        return with_gradients(nn.TransformerEncoderLayer(16, 2, 32), (3, 9, 16))


def digest(nest):
    """All NaNs count as one."""
    return hashlib.sha256(
        repr([tensor.tolist() for tensor in tree_leaves(nest) if tensor is not None]).encode()
    ).hexdigest()[:16]


if __name__ == "__main__":
    if sys.argv[2:]:
        torch.set_default_device(sys.argv[2])
    for name, ask in QUESTIONS.items():
        if re.fullmatch(sys.argv[1] if sys.argv[1:] else ".*", name):
            torch.manual_seed(0)
            print(name, digest(ask()), flush=True)

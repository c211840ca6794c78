"""Seeding that leaves out a global generator which the program draws from."""

import ast
import os
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from samebits.lint.flow import is_only_shown, origins, route
from samebits.lint.module import Hit, Module, argument, is_constant, is_unpacked, position
from samebits.lint.reach import Reached, reach
from samebits.lint.sources import Located
from samebits.syntax import last_name


class Generator(NamedTuple):
    title: str
    seed: str
    draws: str
    """A pattern for dotted names."""


_PYTHON = Generator(
    "Python's random",
    "random.seed",
    r"random\.(random|rand(int|range)|choices?|shuffle|sample|uniform|gauss|getrandbits|triangular|\w+variate)",
)
_NUMPY = Generator(
    "NumPy's global generator",
    "numpy.random.seed",
    r"numpy\.random\.(?!seed|default_rng|[gs]et_)[a-z_]+|sklearn\.[\w.]+\.(train_test_split|shuffle|resample)",
)
_TORCH = Generator(
    "PyTorch's global generator",
    "torch.manual_seed",
    r"torch\.(rand(n|int|perm)?(_like)?|bernoulli|multinomial|normal|utils\.data\.(random_split|\w*RandomSampler))"
    r"|torch\.nn\.(init\.(\w*(normal|uniform)|orthogonal)_|Linear|Conv\w+|Embedding|LSTM|GRU|RNN|Transformer\w*)",
)
_TENSORFLOW = Generator(
    "TensorFlow's global seed",
    "tensorflow.random.set_seed",
    r"tensorflow\.random\.(normal|uniform|truncated_normal|shuffle|categorical)",
)
_KERAS = _PYTHON._replace(
    draws=r"keras\.(layers\.[A-Z]\w+|(models\.)?(Sequential|Model)|applications\.[\w.]+)"
)
_GENERATORS = (_PYTHON, _NUMPY, _TORCH, _TENSORFLOW)

_SEEDS = {generator.seed: {generator.seed} for generator in _GENERATORS} | {
    "tensorflow.set_random_seed": {_TENSORFLOW.seed},
    "tensorflow.random.set_random_seed": {_TENSORFLOW.seed},
    "torch.cuda.manual_seed": set(),
    "torch.cuda.manual_seed_all": set(),
}
_ABOUT_SEEDS = re.compile(r"seed|(set|make|enable)\w*(determinis|reproducib)")
_WITHOUT_HELPERS = ("numpy.", "torch.", "tensorflow.", "keras.random.")
_SETS_UP = re.compile(r"seed|determinis|reproducib|(^|_)(init|set_?up|train|fit|run|main)(_|$)")
_OWN_STREAM = ("generator", "random_state", "seed")


class _Seeding(NamedTuple):
    seeded: set[str]
    site: Located
    """The first place in the file that seeds, itself or through a helper."""
    code: list[Reached]


def missed_seed(module: Module) -> Iterator[Hit]:
    for generator in _GENERATORS:
        if missed := _missed(module, generator):
            site, draw = missed
            message = f"This leaves {generator.title} unseeded, which {draw} draws from."
            yield Hit(site, message, f"also call {generator.seed}")


def keras_seed(module: Module) -> Iterator[Hit]:
    seeding = _seeding(module)
    if not seeding or _TENSORFLOW.seed not in seeding.seeded or "TF_USE_LEGACY_KERAS" in module.source.text:
        return
    if missed := _missed(module, _KERAS):
        own = module.calls(_TENSORFLOW.seed)
        message = f"Keras 3 seeds {missed[1]} from Python's random, which TensorFlow's seed does not set."
        yield Hit(own[0] if own else missed[0], message, "call keras.utils.set_random_seed instead")


def _missed(module: Module, generator: Generator) -> tuple[Located, str] | None:
    seeding = _seeding(module)
    if not seeding or generator.seed in seeding.seeded:
        return None
    for part in seeding.code:
        if draw := min(_draws(part, generator), key=position, default=None):
            source = part.module.source
            cell, line, _ = source.place(draw)
            where = f"cell {cell}, line {line}" if cell else f"line {line}"
            if part.through:
                where = f"{os.path.relpath(source.path, module.source.path.parent)}:{line}"
            return seeding.site, f"{ast.unparse(draw.func)} at {where}"
    return None


@lru_cache(maxsize=1)
def _seeding(module: Module) -> _Seeding | None:
    """None where nothing is seeded, or everything."""
    if not any(_is_for_the_program(module, call) for call, _ in _seed_calls(module)):
        return None
    code = reach(module)
    defined = {function.name for part in code for function in part.module.nodes(ast.FunctionDef)}
    seeded: set[str] = set()
    sites = []
    for part in code:
        for call, name in _seed_calls(part.module):
            if name in _SEEDS and part.runs(call):
                seeded |= _SEEDS[name]
                sites += [part.through or call] if _is_for_the_program(part.module, call) else []
            elif part.runs(call) and name.rpartition(".")[2] not in defined:
                return None  # Such as Lightning's `seed_everything`.
    return _Seeding(seeded, min(sites, key=position), code) if sites else None


def _seed_calls(module: Module) -> Iterator[tuple[ast.Call, str]]:
    """Those of the frameworks' own functions, and of imported helpers."""
    for call in module.calls(*filter(_ABOUT_SEEDS.search, module.called)):
        name = module.dotted(call.func)
        if name in _SEEDS or (name and not name.startswith(_WITHOUT_HELPERS)):
            yield call, name


def torch_seeds(module: Module) -> list[ast.Call]:
    """The calls that may seed PyTorch's global generator."""
    return [call for call, name in _seed_calls(module) if name == _TORCH.seed or name not in _SEEDS]


def _is_for_the_program(module: Module, call: ast.Call) -> bool:
    """And not for a loader's worker, or for a library function's own draws."""
    function = getattr(module.scope(call), "name", "")
    if "worker" in function or not (_SETS_UP.search(function) or route(module, call)):
        return False
    if module.dotted(call.func) in _SEEDS and not (call.args or call.keywords):
        return False
    return {"initial_seed", "get_worker_info"}.isdisjoint(map(last_name, origins(module, call)))


def _draws(part: Reached, generator: Generator) -> Iterator[ast.Call]:
    module = part.module
    only_loads = module.calls("load_state_dict") and not module.calls("backward", "fit")
    for call in filter(part.runs, module.nodes(ast.Call)):
        dotted = module.dotted(call.func)
        shuffles = dotted == "torch.utils.data.DataLoader" and is_constant(argument(call, 2, "shuffle"), True)
        if re.fullmatch(generator.draws, dotted) or (shuffles and generator is _TORCH):
            own_stream = argument(call, None, *_OWN_STREAM)
            in_order = is_constant(argument(call, None, "shuffle"), False)
            hidden = dotted.startswith("sklearn.") and is_unpacked(call)
            overwritten = only_loads and dotted.startswith("torch.nn.")
            if not (own_stream or in_order or hidden or overwritten or is_only_shown(module, call)):
                yield call

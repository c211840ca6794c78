"""Seeds that are absent, or come from the clock."""

import ast
import re
from collections.abc import Iterator

from samebits.lint.flow import is_only_shown, origins, reads, targets
from samebits.lint.module import Hit, Module, argument, is_constant, is_unpacked, receiver
from samebits.syntax import last_name

_NUMPY = ("default_rng", "RandomState", "SeedSequence", "PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64")
_GENERATORS = ("random.Random", *(f"numpy.random.{name}" for name in _NUMPY))
_RESEEDS = ("random.seed", "numpy.random.seed", "torch.seed", "torch.cuda.seed", "torch.cuda.seed_all")
_NEVER_SEEDED = "tensorflow.random.Generator.from_non_deterministic_state"
_SETS_STATE = {"seed", "setstate", "set_state", "state", "bit_generator"}
_KEYS = ("jax.random.PRNGKey", "jax.random.key")
_CLOCK = re.compile(
    r"time\.(time|perf_counter|monotonic)(_ns)?|datetime\.(datetime|date)\.(now|utcnow|today)"
)


def unseeded_generator(module: Module) -> Iterator[Hit]:
    for call in module.calls(*_GENERATORS, *_RESEEDS, _NEVER_SEEDED):
        if (
            _lacks_seed(module, call)
            and not _is_seeded_later(module, call)
            and not is_only_shown(module, call)
        ):
            message = f"{ast.unparse(call.func)} gets no seed, so it takes one from the system in each run."
            yield Hit(call, message, "give it a seed")
    for call in module.calls("seed"):
        made_by = (
            value.func for value in module.values(receiver(call) or call) if isinstance(value, ast.Call)
        )
        if not call.args and not call.keywords and "torch.Generator" in map(module.dotted, made_by):
            yield Hit(call, "Generator.seed takes a seed from the system in each run.", "call manual_seed")


def _lacks_seed(module: Module, call: ast.Call) -> bool:
    seed = argument(call, 0, "seed", "a", "x", "entropy", "key")
    if seed is None:
        return not is_unpacked(call)
    # An attribute may be set from outside, and a test for None shows that it is handled.
    tests = (outer.test for outer in module.ancestors(call) if isinstance(outer, ast.If | ast.IfExp))
    if isinstance(seed, ast.Name) and not any(seed.id in map(last_name, ast.walk(test)) for test in tests):
        values = module.given(seed) if len(module.bindings(seed)) == 1 else []
        return any(is_constant(value, None) for value in values)
    return is_constant(seed, None)


def _is_seeded_later(module: Module, call: ast.Call) -> bool:
    uses = (use for target in targets(module.parent[call]) for use in reads(module, target))
    return any(last_name(module.parent[use]) in _SETS_STATE for use in uses)


def clock_seed(module: Module) -> Iterator[Hit]:
    if not any(name.startswith(("time", "datetime")) for name in module.imports.values()):
        return
    seeding = module.calls(*_GENERATORS, *_KEYS, *(name for name in module.called if "seed" in name.lower()))
    seeds = [value for call in seeding for value in call.args[:1]]
    seeds += [one.value for one in module.nodes(ast.keyword) if one.arg in ("seed", "random_state")]
    readings = {
        part
        for seed in seeds
        for part in origins(module, seed)
        if isinstance(part, ast.Call) and _CLOCK.fullmatch(module.dotted(part.func))
    }
    for reading in readings:
        message = f"A seed comes from {ast.unparse(reading.func)}, so each run gets another."
        advice = "use a fixed seed, plus the rank or the worker's id where streams must differ"
        yield Hit(reading, message, advice)

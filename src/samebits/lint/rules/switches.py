"""Flags and variables that are set in vain, or against each other."""

import ast
from collections.abc import Iterator

from samebits.lint.flow import runs_before
from samebits.lint.module import Hit, Module, argument, is_constant
from samebits.lint.sources import Located

_LOADS_BLAS = {"numpy", "scipy", "sklearn", "pandas"}
_LOADS_TORCH = {"torch", "torchvision", "lightning", "pytorch_lightning", "timm", "accelerate"}
_READ_BY = {
    "OMP_NUM_THREADS": _LOADS_BLAS | _LOADS_TORCH,
    "MKL_NUM_THREADS": _LOADS_BLAS | _LOADS_TORCH,
    "OPENBLAS_NUM_THREADS": _LOADS_BLAS | _LOADS_TORCH,
    "NUMEXPR_NUM_THREADS": {"numexpr"},
    "NUMBA_NUM_THREADS": {"numba"},
}
_TF_VARIABLES = ("TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS")
_TF_SETTERS = [
    f"tensorflow.config.threading.set_{kind}_op_parallelism_threads" for kind in ("intra", "inter")
]
_STARTS_TF = (
    *(f"tensorflow.{name}" for name in ("constant", "Variable", "convert_to_tensor")),
    *(f"tensorflow.{name}" for name in ("zeros", "ones", "range")),
    *(f"tensorflow.random.{name}" for name in ("normal", "uniform", "Generator.from_seed")),
    *("tensorflow.data.Dataset.from_tensor_slices", "tensorflow.data.Dataset.range"),
    *("keras.Sequential", "keras.Model", "keras.models.Sequential", "keras.models.load_model"),
)
_STARTS_PYTHON = (
    *("execv", "execve", "execvp", "execvpe", "execl", "execle", "execlp"),
    *("spawn", "start_processes", "Popen"),
    *("subprocess.run", "subprocess.call", "subprocess.check_call", "subprocess.check_output", "os.system"),
    *("set_start_method", "get_context", "elastic_launch", "torch.distributed.run.main"),
)


def late_hash_seed(module: Module) -> Iterator[Hit]:
    for name, node in _variables_set(module):
        if name == "PYTHONHASHSEED":
            message = (
                "Python reads PYTHONHASHSEED when it starts, so this does not fix the order of sets here."
            )
            yield Hit(node, message, "set it before Python starts, or use samebits run")


def late_threads(module: Module) -> Iterator[Hit]:
    tensorflow: list[Located] = [*module.calls(*_TF_SETTERS)]
    for name, node in _variables_set(module):
        if name in _TF_VARIABLES:
            tensorflow.append(node)
        elif name in _READ_BY and not module.calls("torch.set_num_threads", "threadpool_limits"):
            for alias, imported in sorted(module.imports.items(), key=lambda item: item[0].lineno):
                package, statement = imported.partition(".")[0], module.statement(alias)
                if package in _READ_BY[name] and runs_before(module, statement, node):
                    message = f"{name} is read when {package} is imported, which has happened by now."
                    yield Hit(node, message, f"set it before importing {package}")
                    break
    for node in tensorflow:
        if first := next((op for op in module.calls(*_STARTS_TF) if runs_before(module, op, node)), None):
            message = f"TensorFlow's threads cannot be set once {ast.unparse(first.func)} has started it."
            yield Hit(node, message, "move this to just after the import")


def _variables_set(module: Module) -> Iterator[tuple[str, Located]]:
    """None in a file that starts processes, as they may be meant for those."""
    if module.calls(*_STARTS_PYTHON):
        return
    keys: list[tuple[ast.expr | None, Located]] = [
        (item.slice, item)
        for item in module.nodes(ast.Subscript)
        if isinstance(item.ctx, ast.Store) and module.dotted(item.value) == "os.environ"
    ]
    keys += [(argument(call, 0), call) for call in module.calls("os.environ.setdefault", "os.putenv")]
    for call in module.calls("os.environ.update"):
        keys += [(key, call) for key in getattr(argument(call, 0), "keys", ())]
        keys += [(ast.Constant(keyword.arg), call) for keyword in call.keywords]
    for key, node in keys:
        for value in _spellings(module, key) if key else ():
            if isinstance(value, ast.Constant):
                yield str(value.value), node


def _spellings(module: Module, key: ast.expr) -> list[ast.expr]:
    loops = (module.parent[binding] for binding in module.bindings(key))
    items = [item for loop in loops if isinstance(loop, ast.For) for item in getattr(loop.iter, "elts", ())]
    return [key, *module.values(key), *items]


def cudnn_benchmark(module: Module) -> Iterator[Hit]:
    message = "cudnn.benchmark picks algorithms by timing, so runs can differ although `deterministic` is on."
    advice = "turn benchmark off"
    switches = module.calls("torch.use_deterministic_algorithms")
    deterministic: list[Located] = [call for call in switches if is_constant(argument(call, 0, "mode"), True)]
    deterministic += _cudnn_set(module, "deterministic", True)
    for on in _cudnn_set(module, "benchmark", True):
        undone = any(runs_before(module, on, off) for off in _cudnn_set(module, "benchmark", False))
        together = (runs_before(module, on, one) or runs_before(module, one, on) for one in deterministic)
        if any(together) and not undone:
            yield Hit(on, message, advice)
    for call in module.calls("torch.backends.cudnn.flags", "Trainer"):
        if all(is_constant(argument(call, None, flag), True) for flag in ("benchmark", "deterministic")):
            yield Hit(call, message, advice)


def cudnn_disabled(module: Module) -> Iterator[Hit]:
    for off in _cudnn_set(module, "enabled", False):
        stores = module.mentions("enabled", ast.Store)
        restores = (one for one in stores if one is not off and module.dotted(one) == module.dotted(off))
        if not any(runs_before(module, off, one) for one in restores):
            message = "Turning cuDNN off swaps in slower kernels, and does not make runs repeat."
            yield Hit(
                off, message, "leave it on, with cudnn.benchmark = False and cudnn.deterministic = True"
            )


def _cudnn_set(module: Module, flag: str, value: bool) -> list[ast.Name | ast.Attribute]:
    return [
        target
        for target in module.mentions(flag, ast.Store)
        if module.dotted(target) == f"torch.backends.cudnn.{flag}"
        and isinstance(target, ast.Attribute)
        and is_constant(module.assigned(target), value)
    ]

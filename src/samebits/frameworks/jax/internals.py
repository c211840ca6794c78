"""Every use of JAX's private interfaces. A hook that finds none raises one of `MISSING`."""

import importlib
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax

from samebits.probe.patches import patch

MISSING = ImportError, AttributeError


class Saver(NamedTuple):
    """A function that is given a pytree to save, after so many `leading` arguments."""

    name: str
    module: str
    """Where it is defined. The package that exports it may still be half-made when it imports JAX."""
    of_class: str | None
    function: str
    leading: int


_ORBAX_V1 = "orbax.checkpoint.experimental.v1._src"
SAVERS = [
    Saver("flax.serialization.to_bytes", "flax.serialization", None, "to_bytes", 0),
    Saver("Orbax", f"{_ORBAX_V1}.saving.execution", None, "save_checkpointables_impl", 1),
    *(
        Saver("Orbax", f"orbax.checkpoint.{folder}.checkpointers.{module}", of_class, "save", 2)
        for folder in ("_src", "v0._src")  # Orbax moved them in 0.12.
        for module, of_class in (
            ("checkpointer", "Checkpointer"),
            ("async_checkpointer", "AsyncCheckpointer"),
        )
    ),
]
Jaxpr = Any
Execution = Callable[[Callable[[], Any], str, Jaxpr, Sequence[Any]], Any]
"""Gets what makes the call, its name, its program and its flat arguments. Returns what the call returns."""


def _private(name: str) -> Any:
    return importlib.import_module(f"jax._src.{name}")


def on_execution(execute: Execution) -> None:
    """Sees each program that XLA runs. An eager op is a program of one equation."""
    pjit = _private("pjit")

    @patch(pjit, "_get_fastpath_data")  # Or C++ would make every call but the first by itself.
    def no_fast_path(*args: Any, **kwargs: Any) -> None:
        return None

    @patch(pjit, "_pjit_call_impl_python")
    def call(original: Callable[..., Any], /, *args: Any, **params: Any) -> Any:
        rest: list[Any] = []

        def proceed() -> Any:
            results, *rest[:] = original(*args, **params)
            return results

        return execute(proceed, params["name"], params["jaxpr"], args), *rest


def on_compiled_call(execute: Execution) -> None:
    """The same for `jit(f).lower(...).compile()`."""
    programs: weakref.WeakKeyDictionary[Any, tuple[str, Jaxpr]] = weakref.WeakKeyDictionary()

    @patch(jax.stages.Traced, "lower")
    def lower(original: Callable[..., Any], traced: Any, /, *args: Any, **kwargs: Any) -> Any:
        lowered = original(traced, *args, **kwargs)
        programs[lowered._lowering] = traced.fun_name, traced.jaxpr
        return lowered

    @patch(jax.stages.Lowered, "compile")
    def build(original: Callable[..., Any], lowered: Any, /, *args: Any, **kwargs: Any) -> Any:
        compiled = original(lowered, *args, **kwargs)
        if known := programs.get(lowered._lowering):
            programs[compiled._executable] = known
        return compiled

    @patch(jax.stages.Compiled, "__call__")
    def call(original: Callable[..., Any], compiled: Any, /, *args: Any, **kwargs: Any) -> Any:
        if (known := programs.get(compiled._executable)) is None:
            return original(compiled, *args, **kwargs)
        name, jaxpr = known
        given = jax.tree.leaves((args, kwargs))
        results = execute(lambda: jax.tree.leaves(original(compiled, *args, **kwargs)), name, jaxpr, given)
        return jax.tree.unflatten(compiled.out_tree, results)


def on_disabled_jit(wrap: Callable[[Any], Any]) -> None:
    """With `jax_disable_jit`, JAX calls the function that `jit` was given, and nothing else."""

    @patch(_private("pjit"), "make_jit")
    def make_jit(original: Callable[..., Any], function: Any, /, **options: Any) -> Any:
        return original(wrap(function) if option("jax_disable_jit") else function, **options)


def on_compile(options_for: Callable[[str], dict[str, Any]]) -> None:
    """Adds XLA options by platform. Unlike XLA_FLAGS they work at any time, and reach no other framework."""

    @patch(_private("compiler"), "get_compile_options")
    def compile_options(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("backend") and (added := options_for(kwargs["backend"].platform)):
            kwargs["env_options_overrides"] = {**(kwargs.get("env_options_overrides") or {}), **added}
        return original(*args, **kwargs)


def before_backend_starts(prepare: Callable[[], None]) -> None:
    @patch(_private("xla_bridge"), "_init_backend")
    def start(original: Callable[[str], Any], platform: str) -> Any:
        prepare()
        return original(platform)


def on_backend_asked(redirect: Callable[[Any], Any]) -> None:
    @patch(_private("xla_bridge"), "_get_backend_uncached")
    def find(original: Callable[..., Any], platform: Any = None) -> Any:
        return original(redirect(platform))


def uses_gpu() -> bool:
    return not {"cuda", "rocm"}.isdisjoint(getattr(_private("xla_bridge"), "_backends", ()))


def option(name: str) -> Any:
    return getattr(jax.config, name, None)


def set_option(name: str, value: Any) -> None:
    _private("config").config.update(name, value)


def on_option_set(choose: Callable[[str, Any], Any]) -> None:
    """`choose` gives the value to use, both for `jax.config.update` and for the context managers."""
    config = _private("config")

    @patch(config.Config, "update")
    def update(original: Callable[..., None], owner: Any, name: str, val: Any) -> None:
        original(owner, name, choose(name, val))

    @patch(config.State, "__call__")
    def build(original: Callable[..., Any], state: Any, /, *args: Any, **kwargs: Any) -> Any:
        manager = original(state, *args, **kwargs)
        manager.new_val = choose(state.name, manager.new_val)
        return manager


def on_traceback_taken(taken: Callable[[Any], None]) -> None:
    """JAX takes one for each equation that it traces, and hands it on to the equation's derivatives."""

    @patch(_private("source_info_util"), "current")
    def current(original: Callable[[], Any]) -> Any:
        source = original()
        taken(source.traceback)
        return source


def current_source() -> Any:
    return _private("source_info_util").current()


def lines_of(source: Any, wanted: Callable[[str], str | None]) -> Iterator[tuple[str, int]]:
    """In the files that `wanted` gives a name, from the innermost frame outwards."""
    for code, offset in zip(*source.traceback.raw_frames(), strict=True) if source.traceback else ():
        if name := wanted(code.co_filename):
            yield name, source.traceback.code_addr2line(code, offset)


def scopes_of(source: Any) -> list[str]:
    """Flax opens one for each module."""
    return [entry.name for entry in source.name_stack.stack if type(entry).__name__ == "Scope"]


def is_backward(source: Any) -> bool:
    return any(
        entry.name == "transpose" and type(entry).__name__ == "Transform" for entry in source.name_stack.stack
    )


def is_tracing() -> bool:
    return not _private("core").trace_state_clean()


def bind(equation: Any, args: Sequence[Any], **changed: Any) -> list[Any]:
    primitive, params = equation.primitive, equation.params | changed
    with equation.ctx.manager:
        results = primitive.bind(*args, **primitive.get_bind_params(params))
    return list(results) if primitive.multiple_results else [results]


def scan_layout(params: Any) -> tuple[int, int]:
    """How many of its arguments are constants, and how many are carried."""
    if "num_consts" in params:  # As in JAX 0.10, and no longer in 0.12.
        return params["num_consts"], params["num_carry"]
    constants, carried, _ = params["ft_in"].unpack()
    return len(constants), len(carried)


def storage_of(array: Any) -> Any:
    """A typed key is a new wrapper each time around the same array of integers."""
    return getattr(array, "_base_array", array)


def overwrite(array: Any, values: Any) -> None:
    array._replace_with(
        jax.device_put(values.astype(array.dtype), array.sharding if array.committed else None)
    )

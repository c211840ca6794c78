"""Seeding that comes after a library has drawn a model's new weights."""

import ast
import re
from collections.abc import Callable, Iterator

from samebits.lint.flow import origins, runs_before
from samebits.lint.module import Hit, Module, argument, is_constant, is_unpacked
from samebits.lint.reach import reach
from samebits.lint.rules.global_seeds import torch_seeds
from samebits.lint.sources import Located

_SIZES_A_HEAD = ("num_labels", "id2label", "label2id", "ignore_mismatched_sizes")
_TASKS = "Classification|Segmentation|ObjectDetection|QuestionAnswering"
_TRAINERS = re.compile(r"(transformers|trl)\.[\w.]*Trainer")
_IMAGENET_CLASSES = 1000


def _has_new_head(module: Module, call: ast.Call) -> bool:
    """Without such an argument, to the model or to its config, the checkpoint may well hold the head."""
    config = argument(call, None, "config")
    parts = [*call.keywords, *(origins(module, config) if config else ())]
    return any(isinstance(part, ast.keyword) and part.arg in _SIZES_A_HEAD for part in parts)


def _has_new_timm_weights(module: Module, call: ast.Call) -> bool:
    pretrained, classes = argument(call, 1, "pretrained"), argument(call, None, "num_classes")
    is_untrained = is_constant(pretrained, False) if pretrained else not is_unpacked(call)
    has_other_classes = classes and not is_constant(classes, None, 0, _IMAGENET_CLASSES)
    return bool(is_untrained or has_other_classes) and not argument(call, None, "checkpoint_path")


_DRAWS_WEIGHTS: dict[str, Callable[[Module, ast.Call], bool]] = {
    rf"transformers\.([\w.]+\.)?(?!TF|Flax)\w+For\w*({_TASKS})\.from_pretrained": _has_new_head,
    r"timm\.(models\.)?create_model": _has_new_timm_weights,
}


def late_seed(module: Module) -> Iterator[Hit]:
    models = [
        call
        for call in module.calls("from_pretrained", "create_model")
        for pattern, draws in _DRAWS_WEIGHTS.items()
        if re.fullmatch(pattern, module.dotted(call.func)) and draws(module, call)
    ]
    # A script that only evaluates, or loads weights afterwards, keeps none of what was drawn.
    if models and module.calls("train", "fit", "backward") and not module.calls("load_state_dict"):
        seeds = [*_seeds(module)]
        for model in models:
            if seeds and all(_comes_first(module, model, seed) for seed in seeds):
                message = f"{ast.unparse(model.func)} draws new weights before the first seed is set."
                yield Hit(model, message, "seed before this line. A Trainer seeds only once it is built")


def _comes_first(module: Module, model: ast.Call, seed: Located) -> bool:
    is_argument = seed in module.ancestors(model) and module.scope(seed) is module.scope(model)
    return is_argument or runs_before(module, model, seed)


def _seeds(module: Module) -> Iterator[Located]:
    """The places in the file that seed PyTorch: themselves, through a helper, or by building a Trainer."""
    for part in reach(module):
        yield from (part.through or call for call in torch_seeds(part.module) if part.runs(call))
    for call in module.nodes(ast.Call):
        bases = (base for one in module.bindings(call.func) for base in getattr(one, "bases", ()))
        if any(_TRAINERS.fullmatch(module.dotted(named)) for named in (call.func, *bases)):
            yield call

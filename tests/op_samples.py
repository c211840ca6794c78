"""Runs PyTorch's own operator samples in portable mode, forward and backward, and prints a line of JSON for each op.

    python op_samples.py [--samples N] [--dtype NAME] [--save FILE | --digest FILE | --against DEVICE] [PATTERN]

An op's `error` is the largest over its samples, against native float64, in ulps of each result's largest element.
"""

import argparse
import hashlib
import json
import math
import re
import warnings

import cloudpickle
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map_only

import samebits
from samebits.errors import UnportableError

ODD = [math.nan, math.inf, -math.inf, 1e-40, -1e-42, 0.0, -0.0]
# What these return is uninitialised, or drawn.
WITHOUT_AN_ANSWER = r".*(empty|rand|dropout|rrelu|bernoulli|multinomial|fractional_max).*|resize_.*|normal|uniform|cauchy|exponential|geometric|log_normal|logspace"


def variants(op, dtype, limit):
    """Each sample as it is and not contiguous, and for ops on single elements also with odd values."""
    torch.manual_seed(0)
    samples = list(op.sample_inputs("cpu", dtype))
    for number, sample in enumerate(samples[:: max(1, len(samples) // limit)]):
        given = sample.input, sample.args, sample.kwargs
        if sample.kwargs.get("dropout_p") or (op.name.endswith("attention_forward") and sample.args[9]):
            continue
        yield number, "plain", given
        yield number, "strided", tree_map_only(torch.Tensor, strided, given)
        if (
            type(op).__name__ != "OpInfo"
            and isinstance(sample.input, torch.Tensor)
            and sample.input.is_floating_point()
        ):
            odd = sample.input.clone(memory_format=torch.contiguous_format)
            odd.view(-1)[: len(ODD)] = torch.tensor(ODD[: odd.numel()])
            yield number, "odd", (odd, *given[1:])


def strided(tensor):
    if tensor.layout != torch.strided or not tensor.ndim:
        return tensor
    return torch.stack([tensor.transpose(0, -1)] * 2, -1)[..., 0].transpose(0, -1)


def results(op, given, wide=False):
    """The op's results, and the gradients of a fixed mixture of them, on the default device."""

    def leaf(tensor):
        if tensor.layout != torch.strided:
            return tensor.to(torch.get_default_device())
        tensor = tensor.detach()
        copy = torch.empty_strided(
            tensor.shape,
            tensor.stride(),
            dtype=torch.float64 if wide and tensor.is_floating_point() else tensor.dtype,
        )
        copy.untyped_storage().fill_(0)  # `as_strided` reads the gaps.
        return copy.copy_(tensor) if 0 not in tensor.stride() else tensor.to(copy, copy=True)

    first, args, kwargs = tree_map_only(torch.Tensor, leaf, given)
    if "device" in kwargs:
        kwargs["device"] = torch.get_default_device()
    inputs = [
        t for t in tree_leaves((first, args, kwargs)) if isinstance(t, torch.Tensor) and t.is_floating_point()
    ]
    inputs = inputs[: DIFFERENTIABLE.get(op.name, len(inputs))] if op.supports_autograd else []
    for tensor in inputs:
        tensor.requires_grad_()
    found = [torch.as_tensor(t) for t in tree_leaves(op(first, *args, **kwargs)) if t is not None]
    live = [t for t in found if t.requires_grad and t.is_floating_point() and t.layout == torch.strided]
    mixtures = [((torch.arange(t.numel()) * 7 % 11 - 4) / 4).to(t.dtype).view(t.shape) for t in live]
    gradients = torch.autograd.grad(live, inputs, mixtures, materialize_grads=True) if live else ()
    # At a NaN, PyTorch's gradients depend on whether its vector loop or its scalar loop got there.
    gradients = [g.to_dense().masked_fill(t.isnan(), 0) for g, t in zip(gradients, inputs, strict=False)]
    if op.name == "nn.functional.poisson_nll_loss" and kwargs.get("full"):
        # At a target of zero, its gradient is a NaN in PyTorch 2.13 and finite in the pinned form.
        gradients[1:] = [gradient.masked_fill(args[0] == 0, 0) for gradient in gradients[1:]]
    return [t.detach().to_dense() for t in (*found, *gradients) if t is not None]


# Their further tensors cannot require a gradient.
DIFFERENTIABLE = dict.fromkeys(
    [
        f"nn.functional.{name}"
        for name in (
            "batch_norm",
            "instance_norm",
            "nll_loss",
            "cross_entropy",
            "multi_margin_loss",
            "binary_cross_entropy",
            "binary_cross_entropy_with_logits",
        )
    ]
    + ["native_batch_norm", "_native_batch_norm_legit"],
    1,
)


def attempt(op, given, wide=False):
    try:
        return results(op, given, wide)
    except UnportableError:
        raise
    except Exception as error:
        return f"{type(error).__name__}: {error}"[:200]


def error(found, exact):
    if isinstance(found, str) or [t.shape for t in found] != [t.shape for t in exact]:
        return math.inf
    worst = 0
    for tensor, truth in zip(found, exact, strict=True):
        if not (tensor.is_floating_point() or tensor.is_complex()):
            worst = max(worst, 0 if torch.equal(tensor, truth) else math.inf)
        elif tensor.numel():
            rounded = truth.to(tensor.dtype)
            gaps = (
                (tensor - truth)
                .abs()
                .nan_to_num(math.inf)
                .masked_fill((tensor == rounded) | (tensor.isnan() & truth.isnan()), 0)
            )
            limits = torch.finfo(tensor.dtype)
            size = max(float(rounded.abs().nan_to_num(0, 0, 0).max()), limits.tiny)
            worst = max(worst, float(gaps.max()) / (2 ** math.floor(math.log2(size)) * limits.eps))
    return worst


def digest(outcomes):
    tensors = [
        (t.masked_fill(t != t, 0) if t.is_floating_point() else t).resolve_conj().resolve_neg()
        for found in outcomes
        if not isinstance(found, str)
        for t in found
    ]
    dense = (torch.empty(t.numel(), dtype=t.dtype).copy_(t.flatten()) for t in tensors)
    return hashlib.sha1(b"".join(t.view(torch.uint8).numpy().tobytes() for t in dense)).hexdigest()[:12]


def examine(op, dtype, limit):
    line = {"op": op.full_name}
    cases = [
        (number, kind, given, attempt(op, given), attempt(op, given, wide=True))
        for number, kind, given in variants(op, dtype, limit)
    ]
    cases = [case for case in cases if not any(isinstance(found, str) for found in case[3:])]
    with samebits.seed(0, "portable"):
        portable = [attempt(op, given) for _, _, given, _, _ in cases]
    line |= {"samples": len(cases), "error": 0, "native": 0}
    bits = {}
    for (number, kind, given, native, exact), found in zip(cases, portable, strict=True):
        if isinstance(found, str) or [(t.shape, t.dtype) for t in found] != [
            (t.shape, t.dtype) for t in native
        ]:
            return line | {
                "fault": found
                if isinstance(found, str)
                else f"{[(t.shape, t.dtype) for t in found]} for {[(t.shape, t.dtype) for t in native]}"
            }
        if any(
            b.is_contiguous() and not a.is_contiguous() for a, b in zip(found[:1], native[:1], strict=True)
        ):
            return line | {
                "fault": f"not contiguous, so that `view` would fail: {kind} {found[0].shape} {found[0].stride()}"
            }
        if re.fullmatch(WITHOUT_AN_ANSWER, op.name):
            continue
        is_comparable = kind != "odd" and "as_strided" not in op.name
        if is_comparable and bits.setdefault(number, digested := digest([found])) != digested:
            return line | {"fault": f"other strides give other bits in sample {number}"}
        if (own := error(native, exact)) < 1e4:
            line["native"] = max(line["native"], own)
            if (mine := error(found, exact)) > line["error"]:
                line |= {
                    "error": mine,
                    "worst": f"{kind} {tree_map_only(torch.Tensor, lambda t: list(t.shape), given)}",
                }
    return line


def examine_device(op, dtype, limit, device):
    """The samples for which the device gives other bits than the CPU, or an error."""
    line = {"op": op.full_name, "samples": 0, "differing": []}
    for _, kind, given in list(variants(op, dtype, limit)):
        with samebits.seed(0, "portable"):
            expected = attempt(op, given)
        with samebits.seed(0, "portable"), torch.device(device):
            found = expected if isinstance(expected, str) else attempt(op, given)
        found = found if isinstance(found, str) else [tensor.cpu() for tensor in found]
        line["samples"] += not isinstance(expected, str)
        if digest([found]) != digest([expected]):
            shapes = tree_map_only(torch.Tensor, lambda t: list(t.shape), given)
            line["differing"].append(
                f"{kind} {shapes}: {found if isinstance(found, str) else error(found, expected)}"
            )
    return line


def digest_saved(path, pattern):
    """The samples differ between versions of PyTorch, so those of one are saved for the others."""
    with open(path, "rb") as file:
        saved = cloudpickle.load(file)
    with samebits.seed(0, "portable"):
        for op in op_db:
            if re.fullmatch(pattern, op.name) and op.full_name in saved:
                torch.manual_seed(0)
                try:
                    print(
                        op.full_name,
                        *(digest([attempt(op, given)]) for given in saved[op.full_name]),
                        flush=True,
                    )
                except UnportableError:
                    print(op.full_name, "refused", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default=".*")
    parser.add_argument("--samples", type=int, default=10**6)
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--save", metavar="FILE", help="only write the samples there")
    parser.add_argument("--digest", metavar="FILE", help="print the digests of the results for those samples")
    parser.add_argument("--against", metavar="DEVICE", help="compare its bits with the CPU's")
    options = parser.parse_args()
    dtype = getattr(torch, options.dtype)
    warnings.simplefilter("ignore")
    ops = [op for op in op_db if re.fullmatch(options.pattern, op.name) and op.supports_dtype(dtype, "cpu")]
    if options.digest:
        return digest_saved(options.digest, options.pattern)
    if options.save:
        kept = [
            op
            for op in ops
            if not re.search("empty|resize_|as_strided|sparse|jiterator|^to$|linear_cross", op.name)
        ]
        with open(options.save, "wb") as file:
            return cloudpickle.dump(
                {
                    op.full_name: [
                        given for _, kind, given in variants(op, dtype, options.samples) if kind != "strided"
                    ]
                    for op in kept
                },
                file,
            )
    for op in ops:
        try:
            given = op, dtype, options.samples
            line = examine_device(*given, options.against) if options.against else examine(*given)
        except UnportableError as refusal:
            line = {"op": op.full_name, "refused": str(refusal).partition(", so")[0]}
        print(json.dumps(line), flush=True)
    return None


if __name__ == "__main__":
    main()

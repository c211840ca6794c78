"""Runs PyTorch's operator samples with and without the op recorder, and prints a line of JSON for each op.

    python recorder_sweep.py [--samples N] [--dtype NAME] [--passes PATTERN] [PATTERN]

`differing` lists the samples whose outputs or gradients differ in a bit or in their memory layout.
"""

import argparse
import json
import re
import warnings
from functools import partial

import torch
from op_samples import DIFFERENTIABLE, strided
from recorder_support import create_recorder, describe_bits
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map_only

UNINITIALISED_OPS = r".*empty.*|resize_.*|as_strided.*"


def select_float_tensors(values):
    tensors = (value for value in tree_leaves(values) if isinstance(value, torch.Tensor))
    return [tensor for tensor in tensors if tensor.is_floating_point() or tensor.is_complex()]


def compute_gradients(outputs, inputs, **options):
    outputs = [output for output in select_float_tensors(outputs) if output.requires_grad]
    output_gradients = [torch.randn_like(output) for output in outputs]
    return torch.autograd.grad(outputs, inputs, output_gradients, allow_unused=True, **options)


def run_forward(op, arguments):
    first, args, kwargs = arguments
    return op(first, *args, **kwargs)


def run_backward(op, arguments, order):
    inputs = select_float_tensors(arguments)[: DIFFERENTIABLE.get(op.name)]
    for tensor in inputs:
        tensor.requires_grad_()
    outputs = run_forward(op, arguments)
    gradients = compute_gradients(outputs, inputs, create_graph=order == 2)
    return outputs, gradients, compute_gradients(gradients, inputs) if order == 2 else ()


def run_with_autocast(run_pass, op, arguments):
    with torch.autocast("cpu"):
        return run_pass(op, arguments)


PASSES = {
    "forward": run_forward,
    "inference": torch.inference_mode()(run_forward),
    "backward": partial(run_backward, order=1),
    "double backward": partial(run_backward, order=2),
}
PASSES |= {f"autocast {name}": partial(run_with_autocast, PASSES[name]) for name in ("inference", "backward")}
LAYOUTS = {
    "contiguous": lambda tensor: tensor.detach().clone(),
    "permuted": lambda tensor: strided(tensor.detach()).clone(),
}


def run_sample(op, sample, run_pass, copy_tensor):
    torch.manual_seed(0)
    try:
        return run_pass(
            op, tree_map_only(torch.Tensor, copy_tensor, (sample.input, sample.args, sample.kwargs))
        )
    except Exception as error:
        return type(error).__name__


def compare_samples(op, dtype, sample_count, passes):
    torch.manual_seed(0)
    samples = list(op.sample_inputs("cpu", dtype))
    result = {"op": op.full_name, "compared": 0, "differing": []}
    for index in range(0, len(samples), max(1, -(-len(samples) // sample_count))):
        for pass_name, run_pass in passes.items():
            for layout, copy_tensor in LAYOUTS.items():
                run = partial(run_sample, op, samples[index], run_pass, copy_tensor)
                if isinstance(expected := run(), str):  # The op does not support this pass.
                    continue
                with create_recorder():
                    actual = run()
                result["compared"] += 1
                # An output that is partly uninitialised also differs between two runs without the recorder.
                if describe_bits(actual) != describe_bits(expected) == describe_bits(run()):
                    result["differing"].append(f"sample {index}, {layout}, {pass_name}")
    return result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default=".*")
    parser.add_argument("--samples", type=int, default=4)
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--passes", default=".*")
    options = parser.parse_args()
    dtype = getattr(torch, options.dtype)
    passes = {name: run_pass for name, run_pass in PASSES.items() if re.fullmatch(options.passes, name)}
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    for op in op_db:
        is_selected = re.fullmatch(options.pattern, op.name) and not re.fullmatch(UNINITIALISED_OPS, op.name)
        if is_selected and op.supports_dtype(dtype, "cpu"):
            print(json.dumps(compare_samples(op, dtype, options.samples, passes)), flush=True)


if __name__ == "__main__":
    main()

"""Plain PyTorch training that knows nothing of samebits.

    python workloads.py {mlp,cnn,gpt} [STEPS]

Prints `step_ms` with the median step time, and `result` with a digest of the final weights.
"""

import hashlib
import os
import statistics
import sys
import time
from itertools import pairwise

import torch
from torch import nn


def mlp():
    """Small ops, so that any cost for each op shows in full."""
    hidden = [layer for sizes in pairwise([512, 384, 192]) for layer in (nn.Linear(*sizes), nn.SiLU())]
    return nn.Sequential(*hidden, nn.Linear(192, 20)), torch.randn(96, 512), torch.randint(20, (96,)), 300


def cnn():
    stages = [
        nn.Sequential(
            nn.Conv2d(*channels, 3, padding=1), nn.BatchNorm2d(channels[1]), nn.ReLU(), nn.MaxPool2d(2)
        )
        for channels in pairwise([3, 48, 96, 192, 256])
    ]
    model = nn.Sequential(*stages, nn.Flatten(), nn.Linear(256 * 9, 20))
    return model, torch.randn(24, 3, 48, 48), torch.randint(20, (24,)), 15


class LanguageModel(nn.Module):
    def __init__(self, words=2000, width=192):
        super().__init__()
        self.embed = nn.Embedding(words, width)
        block = nn.TransformerEncoderLayer(
            width, 6, 4 * width, 0.0, "gelu", batch_first=True, norm_first=True
        )
        self.blocks = nn.TransformerEncoder(block, 4, nn.LayerNorm(width), enable_nested_tensor=False)
        self.head = nn.Linear(width, words)

    def forward(self, tokens):
        mask = nn.Transformer.generate_square_subsequent_mask(tokens.shape[1], tokens.device)
        return self.head(self.blocks(self.embed(tokens), mask, is_causal=True)).flatten(0, 1)


def gpt():
    return LanguageModel(), torch.randint(2000, (10, 96)), torch.randint(2000, (960,)), 15


if __name__ == "__main__":
    torch.manual_seed(0)
    model, inputs, targets, steps = {"mlp": mlp, "cnn": cnn, "gpt": gpt}[sys.argv[1]]()
    device, scale = os.environ.get("DEVICE", "cpu"), int(os.environ.get("BATCH_SCALE", 1))
    model, inputs, targets = model.to(device), *(torch.cat([t] * scale).to(device) for t in (inputs, targets))
    optimizer = torch.optim.AdamW(model.parameters())
    moments = [time.perf_counter()]
    for _ in range(int(sys.argv[2]) if sys.argv[2:] else steps):
        nn.functional.cross_entropy(model(inputs), targets).backward()
        optimizer.step()
        optimizer.zero_grad()
        if inputs.is_cuda:
            torch.cuda.current_stream().synchronize()
        moments.append(time.perf_counter())
    print("step_ms", 1000 * statistics.median(end - start for start, end in pairwise(moments)))
    weights = nn.utils.parameters_to_vector(model.parameters()).detach()
    print("result", hashlib.sha256(weights.cpu().numpy().tobytes()).hexdigest()[:16])

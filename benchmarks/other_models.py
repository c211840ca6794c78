"""Further models for portable mode, with random weights. It is called and prints like `workloads.py`."""

import hashlib
import statistics
import sys
import time

import torch
import transformers
from torch import nn


def hub_model(name, inputs, head="ForImageClassification", **config):
    model = getattr(transformers, name + head)(getattr(transformers, f"{name}Config")(**config))
    return model, lambda: model(inputs).logits


def images(batch, size=224):
    return torch.randn(batch, 3, size, size)


def tokens(batch, length):
    return torch.randint(1000, (batch, length))


class UNet(nn.Module):
    """The generator of pix2pix."""

    def __init__(self, outer=3, widths=(64, 128, 256, 512, 512, 512)):
        super().__init__()
        width, *inner = widths
        self.down = nn.Sequential(nn.Conv2d(outer, width, 4, 2, 1), nn.BatchNorm2d(width), nn.LeakyReLU(0.2))
        self.inner = UNet(width, inner) if inner else None
        up = nn.ConvTranspose2d(width * (2 if inner else 1), outer, 4, 2, 1)
        self.up = nn.Sequential(nn.ReLU(), up, nn.BatchNorm2d(outer), nn.Dropout(0.5 * (len(inner) < 3)))

    def forward(self, x):
        x = self.down(x)
        return self.up(torch.cat([x, self.inner(x)], 1) if self.inner else x)


def plain(model, inputs, pick=lambda found: found):
    return model, lambda: pick(model(inputs))


def generation():
    model, prompt = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=6)), tokens(1, 16)
    return model, lambda: model.generate(prompt, min_new_tokens=16, max_new_tokens=16, pad_token_id=0)


def segmenter():
    layers = [
        nn.Conv2d(3, 32, 3, padding=1, padding_mode="reflect"),
        nn.GroupNorm(8, 32),
        nn.SiLU(),
        nn.MaxPool2d(2),
    ]
    layers += [nn.Conv2d(32, 64, 3, padding=2, dilation=2), nn.InstanceNorm2d(64), nn.ELU(), nn.AvgPool2d(2)]
    layers += [
        nn.Conv2d(64, 32, 3, padding=1),
        nn.Upsample(scale_factor=4, mode="bilinear"),
        nn.Conv2d(32, 5, 1),
    ]
    return plain(nn.Sequential(*layers, nn.LogSoftmax(1)), images(8, 96))


SMALL = {"hidden_size": 384, "num_hidden_layers": 4, "num_attention_heads": 6, "intermediate_size": 1024}
TRAINED = {
    "resnet50": lambda: hub_model("ResNet", images(4)),
    "mobilenet": lambda: hub_model("MobileNetV2", images(8, 128)),
    "convnext": lambda: hub_model("ConvNext", images(4, 128)),
    "vit": lambda: hub_model("ViT", images(4), **SMALL),
    "bert": lambda: hub_model("Bert", tokens(8, 128), "ForSequenceClassification", **SMALL),
    "llama": lambda: hub_model(
        "Llama", tokens(2, 512), "ForCausalLM", vocab_size=8000, num_key_value_heads=2, **SMALL
    ),
    "unet": lambda: plain(UNet(), images(2, 128)),
    "segmenter": segmenter,
    "lstm": lambda: plain(nn.LSTM(64, 128, 2), torch.randn(100, 32, 64), lambda found: found[0]),
    "gru": lambda: plain(nn.GRU(16, 32, bidirectional=True), torch.randn(200, 8, 16), lambda found: found[0]),
    "tiny": lambda: plain(
        nn.Sequential(nn.Linear(4, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 2)),
        torch.randn(64, 4),
    ),
}
SERVED = {
    "resnet50@1": lambda: hub_model("ResNet", images(1)),
    "mobilenet@1": lambda: hub_model("MobileNetV2", images(1)),
    "bert@1": lambda: hub_model("Bert", tokens(1, 32), "ForSequenceClassification"),
    "gpt2@1": generation,
    "tiny@1": lambda: plain(TRAINED["tiny"]()[0], torch.randn(1, 4)),
}


def stepper(name):
    """A function that takes a step and returns the model's output."""
    torch.manual_seed(0)
    model, forward = (TRAINED | SERVED)[name]()
    if name in SERVED:
        model.eval()
        return torch.no_grad()(forward)
    optimizer = torch.optim.SGD(model.parameters(), 1e-3, momentum=0.9)

    def step():
        optimizer.zero_grad()
        output = forward()
        output.square().mean().backward()
        optimizer.step()
        return output.detach()

    return step


if __name__ == "__main__":
    step, times = stepper(sys.argv[1]), []
    for _ in range(int(sys.argv[2]) if sys.argv[2:] else 500 if sys.argv[1].startswith("tiny") else 7):
        began = time.perf_counter()
        output = step()
        times.append(time.perf_counter() - began)
    print("step_ms", 1000 * statistics.median(times))
    print("result", hashlib.sha256(output.numpy().tobytes()).hexdigest()[:16])

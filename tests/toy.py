"""A model and a training loop for the tests' scripts to import. Nothing here varies by itself."""

import hashlib

import torch
from torch import nn


def data(rows=32):
    x = torch.linspace(-3, 3, rows * 4).reshape(rows, 4).sin()
    return x, x.sum(1, keepdim=True).cos()


def model(seed=0):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))


def train(net, batches):
    optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
    for x, y in batches:
        optimizer.zero_grad()
        nn.functional.mse_loss(net(x), y).backward()
        optimizer.step()
    return net


def fit(order=range(32), scale=1.0, net=None):
    """Trains on the rows in that order, and prints a digest of the weights."""
    x, y = data()
    rows = torch.tensor([int(row) for row in order])
    net = train(model() if net is None else net, [(x[batch] * scale, y[batch]) for batch in rows.split(4)])
    print("result", digest(net))
    return net


def digest(net):
    return hashlib.sha256(b"".join(p.detach().cpu().numpy().tobytes() for p in net.parameters())).hexdigest()[
        :16
    ]

"""A classifier that seeds nothing, and marks its accuracy for `samebits spread`."""

import argparse

import torch
from torch import nn

import samebits


def spirals(size):
    labels, turns = torch.randint(2, (size,)), torch.rand(size)
    angles = 7 * turns + torch.pi * labels
    points = turns[:, None] * torch.stack([angles.cos(), angles.sin()], 1)
    return points + 0.05 * torch.randn(size, 2), labels


def train(rate=0.01, steps=100):
    model = nn.Sequential(nn.Linear(2, 32), nn.GELU(), nn.Linear(32, 32), nn.GELU(), nn.Linear(32, 2))
    optimizer = torch.optim.Adam(model.parameters(), lr=rate)
    for _ in range(steps):
        points, labels = spirals(64)
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(points), labels).backward()
        optimizer.step()
    return model.eval()


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--rate", type=float, default=0.01)
    model = train(parser.parse_args().rate)
    points, labels = spirals(1000)
    accuracy = (model(points).argmax(1) == labels).sum().item() / 10
    samebits.mark("accuracy", accuracy)
    print(f"accuracy {accuracy}%")

"""A small text classifier that sets every seed, and still gives another result in each run."""

import os
import random

import numpy as np
import torch
from torch import nn

os.environ["PYTHONHASHSEED"] = "0"
random.seed(0)
np.random.seed(0)
torch.manual_seed(0)

PRAISE = ["great", "moving", "witty", "gripping"]
BLAME = ["dull", "clumsy", "endless", "flat"]
FILLER = ["the", "film", "was", "plot", "and", "rather"]

labels = [random.randrange(2) for _ in range(256)]
reviews = [[*random.sample(FILLER, 4), random.choice(PRAISE if label else BLAME)] for label in labels]

words = {word for review in reviews for word in review}
index = {word: number for number, word in enumerate(words)}
tokens = torch.tensor([[index[word] for word in review] for review in reviews])


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(len(index), 16)
        self.head = nn.Linear(16, 2)

    def forward(self, tokens):
        return self.head(self.embed(tokens).mean(1))


model = Classifier()
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
dataset = torch.utils.data.TensorDataset(tokens, torch.tensor(labels))
for epoch in range(5):
    for batch, targets in torch.utils.data.DataLoader(dataset, batch_size=16, shuffle=True):
        loss = nn.functional.cross_entropy(model(batch), targets)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(f"epoch {epoch}: loss {loss.item():.4f}")

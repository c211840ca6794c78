"""A denoiser whose loss keeps the GPU waiting. It needs no GPU to be audited.

samebits transfers python denoise.py            # before
samebits transfers python denoise.py --after    # with every suggestion followed
"""

import sys

import torch
from torch import nn
from torch.utils.data import DataLoader


class Before(nn.Module):
    def forward(self, model, clean):
        noise = torch.randn(clean.shape).to(clean.device)
        error = (model(clean + 0.1 * noise) - clean) ** 2
        edges = torch.ones(error.shape).to(error.device)
        edges[..., :4] = 2.0
        channels = torch.tensor([0.3, 0.6, 0.1]).to(error.device)
        loss = (error * edges * channels[:, None, None]).mean()
        if loss > 10:
            loss = loss.log()
        return loss


class After(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("channels", torch.tensor([0.3, 0.6, 0.1]), persistent=False)

    def forward(self, model, clean):
        noise = torch.randn(clean.shape, device=clean.device)
        error = (model(clean + 0.1 * noise) - clean) ** 2
        edges = torch.ones(error.shape, device=error.device)
        edges[..., :4] = 2.0
        loss = (error * edges * self.channels[:, None, None]).mean()
        return torch.where(loss > 10, loss.log(), loss)


torch.manual_seed(0)
model = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, 3, 3, padding=1)).cuda()
criterion = (After() if "--after" in sys.argv else Before()).cuda()
optimizer = torch.optim.Adam(model.parameters())
for step, images in enumerate(DataLoader(torch.rand(640, 3, 32, 32), batch_size=16, pin_memory=True)):
    loss = criterion(model, images.cuda(non_blocking=True))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 10 == 0:
        print(step, loss.item())

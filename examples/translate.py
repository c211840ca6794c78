"""An untrained image-to-image model. As in pix2pix, dropout stays on when it draws."""

import os

import torch
from torch import nn

# Copied from advice on reproducibility.
torch.backends.cudnn.enabled = os.environ.get("CUDNN", "1") == "1"
torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"


class Generator(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.Sequential(nn.Conv2d(3, 64, 4, 2, 1), nn.InstanceNorm2d(64), nn.LeakyReLU(0.2))
        self.middle = nn.Sequential(nn.Conv2d(64, 64, 3, padding=1), nn.Dropout(), nn.ReLU())
        self.up = nn.ConvTranspose2d(128, 3, 4, 2, 1)

    def forward(self, photos):
        skip = self.down(photos)
        deep = self.middle(skip)
        return self.up(torch.cat([skip, deep], 1)).tanh()


generator = Generator().to(device)
axis = torch.linspace(-3, 3, 128)
rings = axis[:, None].square() + axis.square()
photos = torch.stack([(rings * frequency).cos() for frequency in (1, 2, 3)]).expand(2, -1, -1, -1)
with torch.no_grad():
    pictures = generator(photos.to(device))
print(f"mean brightness {pictures.mean():.9f}")

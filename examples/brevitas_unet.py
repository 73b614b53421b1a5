"""Trains a small U-Net to find discs, and runs it on an encrypted image. Extra: brevitas."""

import torch
from brevitas import nn as qnn
from torch import nn

import hushnet


def stage(inputs, outputs):
    return nn.Sequential(qnn.QuantConv2d(inputs, outputs, 3, padding=1), qnn.QuantReLU())


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.down, self.bottom, self.up = stage(1, 8), stage(8, 16), stage(24, 8)
        self.head = qnn.QuantConv2d(8, 1, 1)

    def forward(self, x):
        skip = self.down(x)
        low = self.bottom(nn.functional.max_pool2d(skip, 2))
        return self.head(
            self.up(torch.cat([nn.functional.interpolate(low, scale_factor=2), skip], 1))
        )


def noisy_discs(count):
    places, centres = torch.arange(24.0), 6 + 12 * torch.rand(2, count, 1, 1, 1)
    masks = ((places[:, None] - centres[0]) ** 2 + (places - centres[1]) ** 2 < 30).float()
    return masks + 0.5 * torch.randn(masks.shape), masks


torch.manual_seed(0)
model = UNet()
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for _ in range(60):
    images, masks = noisy_discs(16)
    optimizer.zero_grad()
    nn.functional.binary_cross_entropy_with_logits(model(images), masks).backward()
    optimizer.step()

program = hushnet.compile(model.eval(), noisy_discs(64)[0])
print(program.report())

image = noisy_discs(1)[0]
found, expected = program.run(image)[0, 0] > 0, model(image)[0, 0].detach().numpy() > 0
print("\n".join("".join("##" if inside else " ." for inside in row) for row in found))
print(f"{(found == expected).mean():.1%} of the pixels are as in PyTorch.")

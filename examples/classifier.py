"""Trains a small classifier of digits, and runs it on encrypted images. Extras: torch, sklearn."""

import torch
from sklearn.datasets import load_digits
from torch import nn

import hushnet

torch.manual_seed(0)
pixels, digits = load_digits(return_X_y=True)
images, labels = torch.tensor(pixels / 16).float().reshape(-1, 1, 8, 8), torch.tensor(digits)
model = nn.Sequential(nn.Conv2d(1, 6, 4, stride=2), nn.ReLU(), nn.Flatten(), nn.Linear(54, 10))
optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
for _ in range(150):
    optimizer.zero_grad()
    nn.functional.cross_entropy(model(images[:1500]), labels[:1500]).backward()
    optimizer.step()

program = hushnet.compile(model, images[:300])
print(program.report())

client = program.client()  # Only this holds the secret key.
keys, request = client.evaluation_keys(), client.encrypt(images[-3:])
reply = program.evaluate(request, keys)  # The server's part.
print("Encrypted:", client.decrypt(reply).argmax(1).tolist())
print("PyTorch:  ", model(images[-3:]).argmax(1).tolist())

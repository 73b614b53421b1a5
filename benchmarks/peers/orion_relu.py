"""Runs in Orion's environment: three ReLU layers of 16,384 values, with its ResNet parameters."""

import json
import time

import orion
import torch

SETTINGS = {
    "ckks_params": {
        "LogN": 16,
        "LogQ": [55] + [40] * 10,
        "LogP": [61] * 3,
        "LogScale": 40,
        "H": 16384,
    },
    "boot_params": {"LogP": [61] * 8},
    "orion": {"margin": 2, "debug": False},
}


class Activations(orion.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(*(orion.nn.ReLU() for _ in range(3)))

    def forward(self, x):
        return self.layers(x)


torch.manual_seed(0)
torch.set_num_threads(1)
model, x = Activations(), torch.randn(1, 16, 32, 32)
model.eval()
began = time.perf_counter()
orion.init_scheme(SETTINGS)
orion.fit(model, x)
level = orion.compile(model)
ciphertext = orion.encrypt(orion.encode(x, level))
model.he()
ready = time.perf_counter()
result = model(ciphertext)
ended = time.perf_counter()
found, expected = result.decrypt().decode().reshape(x.shape), x.relu()
error = (found - expected).norm() / (expected - expected.mean()).norm()
print(json.dumps([ready - began, ended - ready, float(error)]))

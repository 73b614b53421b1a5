"""Runs in Concrete ML's environment: one token through a remote 768x768 layer, at 8 bits."""

import json
import time

import torch
from concrete.ml.torch.hybrid_model import HybridFHEModel

torch.manual_seed(0)
model, x = torch.nn.Sequential(torch.nn.Linear(768, 768)), torch.randn(64, 768)
expected = model(x[:1]).detach()
hybrid = HybridFHEModel(model, module_names=["0"])
hybrid.compile_model(x, n_bits=8)
times = []
for _ in range(3):  # The first also makes the keys.
    began = time.perf_counter()
    found = hybrid(x[:1], fhe="execute")
    times.append(time.perf_counter() - began)
error = (found - expected).norm() / (expected - expected.mean()).norm()
print(json.dumps([min(times), float(error)]))

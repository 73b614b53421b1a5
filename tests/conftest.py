import pytest
import torch
from hypothesis import settings
from support import normal, onnx_mlp

import hushnet

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def model():
    return onnx_mlp(6, 8, 3)


@pytest.fixture(scope="session")
def program(model):
    return hushnet.compile(model, normal(200, 6), hushnet.Encrypted(bits=5))


@pytest.fixture(scope="session")
def client(program):
    return program.client()

"""Writes the golden files of the current format version. Those of a released one never change."""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import nn

import hushnet
from hushnet.backends.tfhe.parameters import Parameters
from hushnet.encrypted_program import EncryptedProgram
from hushnet.runtime.container import VERSION


class Model(nn.Module):
    """It has work for the client at both ends, so that graphs are stored too."""

    def __init__(self):
        super().__init__()
        self.conv, self.dense = nn.Conv1d(1, 2, 2, bias=False), nn.Linear(4, 2)

    def forward(self, x):
        x = nn.functional.max_pool1d(x.tanh(), 2) - 0.3
        return self.dense(self.conv(x).relu().flatten(1)).flip(1).repeat(1, 2).abs()


def write(program, folder, x, *, with_keys):
    folder.mkdir()
    client = program.client()
    program.save(folder / "program.hush")
    client.save(folder / "client")
    (folder / "request.hush").write_bytes(request := client.encrypt(x))
    reply = program.evaluate(request, keys := client.evaluation_keys())
    (folder / ("keys.hush" if with_keys else "reply.hush")).write_bytes(
        keys if with_keys else reply
    )
    np.save(folder / "y.npy", client.decrypt(reply))


def main():
    torch.manual_seed(0)
    folder, calibration = Path(__file__).parent / f"v{VERSION}", torch.randn(100, 1, 6)
    if folder.exists():
        sys.exit(f"{folder} exists already.")
    target = hushnet.Encrypted(bits=3, exact=True, failure_probability=2**-40)
    write(hushnet.compile(Model(), calibration, target), folder, calibration[0], with_keys=False)
    np.save(folder / "x.npy", calibration[0])

    record = hushnet.compile(Model(), calibration, hushnet.Encrypted(bits=4))._record
    encoding = replace(record.plan.encoding, parameters=Parameters(2, 1, 2048, 15, 2, 4, 1))
    toy = EncryptedProgram(replace(record, plan=replace(record.plan, encoding=encoding)))
    write(toy, folder / "toy", calibration[:4], with_keys=True)


if __name__ == "__main__":
    main()

"""Measures one workload in Concrete ML. `against_concrete_ml.py` runs this in the peer's own
environment, as: concrete_ml.py WORKLOAD SETTING SAMPLES WEIGHTS.npz RESULT.npz
"""

import sys
import time
from pathlib import Path

import numpy as np
import torch
from concrete.ml.torch.compile import compile_torch_model

sys.path.insert(0, str(Path(__file__).parents[1]))
import workloads

APPROXIMATE = {"n_bits": 6, "method": "approximate"}
SETTINGS = {
    "default": {"rounding_threshold_bits": APPROXIMATE},
    "tuned": {"rounding_threshold_bits": APPROXIMATE, "p_error": 0.1},
    "exact": {"rounding_threshold_bits": {"n_bits": 6, "method": "exact"}, "p_error": 2**-40},
}


def main(name: str, setting: str, samples: str, weights: str, result: str) -> None:
    work = getattr(workloads, name)()
    # This environment has another PyTorch, whose training would give other weights.
    work.model.load_state_dict({key: torch.tensor(w) for key, w in np.load(weights).items()})
    module = compile_torch_model(work.model, work.calibration, n_bits=6, **SETTINGS[setting])
    circuit = module.fhe_circuit
    start = time.perf_counter()
    circuit.keygen()
    keygen_seconds = time.perf_counter() - start
    seconds, outputs = [], []
    for sample in work.x_test[: int(samples)]:
        request = circuit.encrypt(module.quantize_input(sample[None]))
        start = time.perf_counter()
        reply = circuit.run(request)
        seconds.append(time.perf_counter() - start)
        outputs.append(module.dequantize_output(circuit.decrypt(reply))[0])
    np.savez(
        result,
        seconds=seconds,
        outputs=outputs,
        simulated=module.forward(work.x_test, fhe="simulate"),
        keygen_seconds=keygen_seconds,
        key_bytes=len(circuit.client.evaluation_keys.serialize()),
        reply_bytes=len(reply.serialize()),
    )


if __name__ == "__main__":
    main(*sys.argv[1:])

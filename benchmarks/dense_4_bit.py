"""Times one dense layer, at 4 bits in groups of 32, in XNNPACK, ONNX Runtime and hushnet."""

import json
import subprocess

import numpy as np
import onnxruntime
import torch
from common import PEER_SCRIPTS, header, machine, peer_environment, row, shortest_times
from onnx import TensorProto, helper, numpy_helper

import hushnet

PEER = "executorch==1.5.1"
SHAPES = [(2048, 768, 1), (2048, 768, 128), (32000, 768, 1), (32000, 768, 128)]


def mat_mul_n_bits(outputs: int, x: np.ndarray):
    """With int8 activations, which is accuracy level 4."""
    random, inputs = np.random.default_rng(0), x.shape[1]
    weights = {
        "codes": random.integers(256, size=(outputs, inputs // 32, 16), dtype=np.uint8),
        "scales": random.random(outputs * inputs // 32, np.float32),
    }
    settings = {"K": inputs, "N": outputs, "bits": 4, "block_size": 32, "accuracy_level": 4}
    graph = helper.make_graph(
        [
            helper.make_node(
                "MatMulNBits", ["x", *weights], ["y"], domain="com.microsoft", **settings
            )
        ],
        "dense",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, x.shape)],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(array, name) for name, array in weights.items()],
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return lambda: session.run(None, {"x": x})


def main() -> None:
    command = [peer_environment("executorch", PEER, "torch"), PEER_SCRIPTS / "xnnpack.py"]
    printed = subprocess.check_output(command, input=json.dumps(SHAPES).encode())
    print(f"{machine()}; one thread; {PEER}; ONNX Runtime {onnxruntime.__version__}\n")
    header("Outputs x inputs", "Rows", "XNNPACK", "ONNX Runtime", "hushnet")
    for (outputs, inputs, rows), xnnpack in zip(
        SHAPES, json.loads(printed.splitlines()[-1]), strict=True
    ):
        x = np.random.default_rng(0).standard_normal((rows, inputs), np.float32)
        layer = torch.nn.Linear(inputs, outputs, bias=False)
        program = hushnet.compile(layer, x, hushnet.Device(backends=["native"], bits=4))
        calls = {
            "peer": mat_mul_n_bits(outputs, x),
            "own": lambda p=program, x=x: p.run(x, threads=1),
        }
        peer, own = shortest_times(calls).values()
        times = (f"{1e3 * time:.3g} ms" for time in (xnnpack, peer))
        row(
            f"{outputs}x{inputs}",
            rows,
            *times,
            f"{1e3 * own:.3g} ms ({min(xnnpack, peer) / own:.2f}x)",
        )


if __name__ == "__main__":
    main()

"""Runs in ExecuTorch's environment: times a 4-bit dense layer that is delegated to XNNPACK."""

import json
import sys
import time

import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge_transform_and_lower
from executorch.extension.pybindings import portable_lib
from torchao.quantization import Int8DynamicActivationIntxWeightConfig, PerGroup, quantize_


def shortest(outputs: int, inputs: int, rows: int) -> float:
    layer = torch.nn.Sequential(torch.nn.Linear(inputs, outputs, bias=False)).eval()
    quantize_(
        layer,
        Int8DynamicActivationIntxWeightConfig(
            weight_dtype=torch.int4, weight_granularity=PerGroup(32)
        ),
    )
    x = torch.randn(rows, inputs)
    lowered = to_edge_transform_and_lower(
        torch.export.export(layer, (x,)), partitioner=[XnnpackPartitioner()]
    )
    left = [
        str(n.target) for n in lowered.exported_program().graph.nodes if "aten" in str(n.target)
    ]
    if left:
        sys.exit(f"XNNPACK didn't take {left}.")
    program = lowered.to_executorch().buffer
    module = portable_lib._load_for_executorch_from_buffer(program)
    times, end = [], time.perf_counter() + 2
    while time.perf_counter() < end:
        began = time.perf_counter()
        module.forward((x,))
        times.append(time.perf_counter() - began)
    return min(times)


if __name__ == "__main__":
    torch.set_num_threads(1)
    portable_lib._unsafe_reset_threadpool(1)
    print(json.dumps([shortest(*shape) for shape in json.load(sys.stdin)]))

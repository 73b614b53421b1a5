"""Trains the model of `hushnet demo`, and writes it and its digits into the package."""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

FOLDER = Path(__file__).parents[1] / "src" / "hushnet" / "cli" / "demo_data"


def to_onnx(classifier: MLPClassifier) -> onnx.ModelProto:
    nodes, weights, value = [], [], "pixels"
    for i, (matrix, bias) in enumerate(
        zip(classifier.coefs_, classifier.intercepts_, strict=True), 1
    ):
        if i > 1:
            nodes.append(helper.make_node("Relu", [value], [value := f"relu{i - 1}"], value))
        for name, array in ((f"weights{i}", matrix), (f"bias{i}", bias)):
            weights.append(numpy_helper.from_array(array.astype(np.float32), name))
        inputs = [value, f"weights{i}", f"bias{i}"]
        nodes.append(helper.make_node("Gemm", inputs, [value := f"dense{i}"], value))
    pixels = helper.make_tensor_value_info("pixels", TensorProto.FLOAT, ["batch", 64])
    scores = helper.make_tensor_value_info(value, TensorProto.FLOAT, ["batch", 10])
    graph = helper.make_graph(nodes, "digits", [pixels], [scores], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def main() -> None:
    pixels, labels = load_digits(return_X_y=True)
    train, test, train_labels, test_labels = train_test_split(
        pixels, labels, test_size=200, random_state=0
    )
    classifier = MLPClassifier((48, 24), alpha=0.05, max_iter=1000, random_state=0)
    classifier.fit(train / 16, train_labels)
    print(f"Accuracy on the held-out digits: {classifier.score(test / 16, test_labels):.1%}")
    onnx.save(to_onnx(classifier), FOLDER / "digits.onnx")
    arrays = {"calibration": train[:400], "test": test, "labels": test_labels}
    np.savez_compressed(FOLDER / "digits.npz", **{k: a.astype(np.uint8) for k, a in arrays.items()})


if __name__ == "__main__":
    main()

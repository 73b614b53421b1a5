"""Runs in Concrete ML's environment: two of its estimators, on the breast cancer data."""

import json
import statistics
import time

from concrete.ml.sklearn import LogisticRegression, XGBClassifier
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler

x, y = load_breast_cancer(return_X_y=True)
train, test, labels, _ = train_test_split(StandardScaler().fit_transform(x), y, random_state=0)
results = []
for model, repeats in (
    (XGBClassifier(n_estimators=20, max_depth=3, n_bits=6, n_jobs=1), 3),
    (LogisticRegression(n_bits=8), 51),
):
    _, in_float = model.fit_benchmark(train, labels)
    circuit = model.compile(train)
    circuit.keygen()
    server, whole = [], []
    for row in test[:repeats]:
        began = time.perf_counter()
        request = circuit.encrypt(model.quantize_input(row[None]))
        sent = time.perf_counter()
        reply = circuit.run(request)
        server.append(time.perf_counter() - sent)
        model.post_processing(model.dequantize_output(circuit.decrypt(reply)))
        whole.append(time.perf_counter() - began)
    found, expected = model.predict_proba(test, fhe="simulate"), in_float.predict_proba(test)
    sizes = [len(part.serialize()) for part in (circuit.client.evaluation_keys, request, reply)]
    times = [statistics.median(server), statistics.median(whole)]
    results.append([times, sizes, found.tolist(), expected.tolist()])
print(json.dumps(results))

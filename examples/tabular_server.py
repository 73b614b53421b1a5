"""Serves a scikit-learn pipeline, and asks it about encrypted rows. Extras: sklearn, serve."""

import subprocess
import sys
import tempfile
from pathlib import Path

from sklearn.datasets import load_wine
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline

import hushnet

wine = load_wine(as_frame=True)
train, test, labels, _ = train_test_split(wine.data, wine.target_names[wine.target], random_state=0)
forest = RandomForestClassifier(8, max_depth=3, random_state=0)
pipeline = make_pipeline(SimpleImputer(), forest).fit(train, labels)

with tempfile.TemporaryDirectory() as folder:
    hushnet.compile(pipeline, train).save(path := Path(folder, "wine.hush"))
    command = [sys.executable, "-m", "hushnet", "serve", path, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            # The client needs only the address, which ends the server's first line.
            with hushnet.connect(server.stdout.readline().split()[-1]) as remote:
                print("Encrypted:   ", remote.predict(test[:3]).tolist())
        finally:
            server.terminate()
print("scikit-learn:", pipeline.predict(test[:3]).tolist())

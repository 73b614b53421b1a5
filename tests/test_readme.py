import re
from pathlib import Path

import numpy as np


def test_the_example_runs():
    (code,) = re.findall(
        r"```python\n(.*?)```", (Path(__file__).parents[1] / "README.md").read_text(), re.DOTALL
    )
    exec(code, names := {})
    expected = names["model"](names["samples"][0]).detach()
    np.testing.assert_allclose(names["client"].decrypt(names["reply"]), expected, atol=0.02)

"""How long the kernels take on one core of a reference machine, an AMD EPYC with AVX2.

Parameters are chosen by these fixed rates, so that a model compiles alike on every machine.
"""

from typing import Any

import numpy as np

from hushnet.backends.tfhe.parameters import Parameters

_BUTTERFLY = 0.085e-9
_SPECTRUM_PRODUCT = 0.28e-9
_KEYSWITCH_PRODUCT = 0.06e-9
LINEAR_PRODUCT = 0.35e-9
"""One weight times one word of a ciphertext."""


def bootstrap_seconds(p: Parameters) -> Any:
    """Also takes parameters whose fields are arrays."""
    columns, size = p.glwe_dimension + 1, p.polynomial_size
    transforms = columns * (p.rotation_levels + 1) * size * np.log2(size) * _BUTTERFLY
    products = columns**2 * p.rotation_levels * size * _SPECTRUM_PRODUCT
    keyswitch = p.dimension * p.keyswitch_levels * _KEYSWITCH_PRODUCT
    return p.lwe_dimension * (transforms + products + keyswitch)

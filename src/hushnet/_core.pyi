from collections.abc import Callable
from typing import TypeAlias, final

from hushnet.arrays import Array

_KeyParts: TypeAlias = tuple[Array, Array, Array, Array]
_Report: TypeAlias = Callable[[float], None]

HAS_TFHE: bool
SEED_BLOCK: int

def accumulate_linear(
    blocks: Array, links: Array, source: Array, out: Array, threads: int
) -> None: ...
def large_key_variance(dimension: float) -> float: ...
def small_key_variance(dimension: float) -> float: ...
def rotation_variance(
    n: float, k: float, polynomial_size: float, base_log: float, levels: float
) -> float: ...
def keyswitch_variance(dimension: float, n: float, base_log: float, levels: float) -> float: ...
def modulus_switch_variance(n: float, polynomial_size: float) -> float: ...
def rounding_variance(dimension: float, bits: float) -> float: ...

@final
class Shape:
    def __new__(
        cls,
        lwe_dimension: int,
        glwe_dimension: int,
        polynomial_size: int,
        rotation: tuple[int, int],
        keyswitch: tuple[int, int],
    ) -> Shape: ...
    def expand(self, seeds: Array, bodies: Array, out: Array, threads: int) -> None: ...

@final
class SecretKey:
    @staticmethod
    def generate(shape: Shape) -> SecretKey: ...
    @staticmethod
    def from_bits(shape: Shape, bits: Array) -> SecretKey: ...
    def to_bits(self) -> Array: ...
    def encrypt(
        self, values: Array, seeds: Array, bodies: Array, entropy: bytes | None, threads: int
    ) -> None: ...
    def decrypt(self, ciphertexts: Array, values: Array) -> None: ...
    def write_evaluation_keys(
        self, parts: _KeyParts, entropy: bytes | None, threads: int, progress: _Report
    ) -> None: ...

@final
class EvaluationKey:
    def __new__(cls, shape: Shape, parts: _KeyParts, threads: int) -> EvaluationKey: ...
    def lookup(
        self,
        ciphertexts: Array,
        tables: Array,
        first_identity: int,
        threads: int,
        progress: _Report,
    ) -> None: ...

"""Where a program is to run."""

from dataclasses import dataclass
from numbers import Integral, Real

from hushnet.errors import InputError

FEWEST_BITS, MOST_BITS = 2, 10


@dataclass(frozen=True, kw_only=True)
class Encrypted:
    """Run on encrypted data.

    scheme: "tfhe", or "auto" for the cheapest one that is available.
    bits: the precision at each lookup. None takes the cheapest that meets `max_error`.
    max_error: the relative L2 error that the outputs may have against the original model's.
    exact: make results equal `Program.reference` bit for bit.
    failure_probability: with `exact`, the chance that any one lookup is wrong.
    """

    scheme: str = "auto"
    bits: int | None = None
    max_error: float = 0.03
    exact: bool = False
    failure_probability: float = 2**-128

    def __post_init__(self) -> None:
        if self.scheme not in ("auto", "tfhe"):
            raise InputError(f'The scheme {self.scheme!r} is not available. Use "tfhe" or "auto".')
        if self.bits is not None and not (
            isinstance(self.bits, Integral) and FEWEST_BITS <= self.bits <= MOST_BITS
        ):
            raise InputError(
                f"bits must be a whole number from {FEWEST_BITS} to {MOST_BITS}, or None to "
                f"choose it from max_error; it is {self.bits!r}."
            )
        if not isinstance(self.exact, bool):
            raise InputError(f"exact must be True or False; it is {self.exact!r}.")
        for name, example in (("max_error", "0.03"), ("failure_probability", "2**-40")):
            value = getattr(self, name)
            if not (isinstance(value, Real) and 0 < float(value) < 1):
                raise InputError(
                    f"{name} must be above 0 and below 1, such as {example}; it is {value!r}."
                )

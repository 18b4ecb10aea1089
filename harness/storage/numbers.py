"""A JSON list of numbers, such as an embedding, in four bytes a number wherever that gives the same text back."""

import binascii
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from pydantic_core import from_json

from harness.encoding import floats_text

Numbers = NDArray[np.float64]

_POWERS = np.array([float(10**power) for power in range(23)])
"""Those that a float holds exactly."""
_DECADES = np.array([float(f"1e{power}") for power in range(-13, 6)])
_NEGATIVE_ZERO = -(2**31)
"""Stands for it among integers, which have none."""
_BYTES_OF = {"float32": "<f4", "shortest": "<f4", "rounded": "<i4", "float64": "<f8"}


def packed(text: str) -> dict[str, str] | None:
    try:
        values = from_json(text)
        if set(map(type, values)) != {float} or floats_text(values) != text:
            return None
    except ValueError:
        return None
    numbers = np.fromiter(values, np.float64, len(values))
    with np.errstate(all="ignore"):
        form, content = next(each for each in _forms(numbers) if _read(each[1], each[0]).tobytes() == numbers.tobytes())
    return {"numbers": binascii.b2a_base64(content, newline=False).decode(), "as": form}


def _forms(numbers: Numbers) -> Iterator[tuple[str, bytes]]:
    """Those that may hold them. The last always does."""
    singles = numbers.astype("<f4").tobytes()
    yield from (("float32", singles), ("shortest", singles))
    if places := next((places for places in range(1, 13) if (numbers.round(places) == numbers).all()), None):
        is_negative_zero = (numbers == 0) & np.signbit(numbers)
        scaled = np.where(is_negative_zero, _NEGATIVE_ZERO, np.rint(numbers * _POWERS[places]))
        yield f"rounded {places}", scaled.astype("<i4").tobytes()
    yield "float64", numbers.astype("<f8").tobytes()


def unpacked(encoded: str, form: str) -> str:
    return floats_text(_read(binascii.a2b_base64(encoded), form).tolist())


def _read(content: bytes, form: str) -> Numbers:
    kind, _, places = form.partition(" ")
    stored = np.frombuffer(content, _BYTES_OF[kind])
    if kind == "rounded":
        numbers: Numbers = np.where(stored == _NEGATIVE_ZERO, -0.0, stored / _POWERS[int(places)])
        return numbers
    return _shortest(stored) if kind == "shortest" else stored.astype(np.float64)


def _shortest(singles: NDArray[np.float32]) -> Numbers:
    """Each with the fewest digits that name it among 32-bit floats, as OpenAI and Ollama write them.

    Only exactly rounded arithmetic is used, so every machine reads the same numbers.
    """
    numbers = singles.astype(np.float64)
    nine_digits = 22 - np.searchsorted(_DECADES, np.abs(numbers), side="right")
    found = numbers
    for fewer in range(4):
        scale = _POWERS[nine_digits - fewer]
        rounded = np.rint(numbers * scale) / scale
        found = np.where(rounded.astype(np.float32) == singles, rounded, found)
    return found

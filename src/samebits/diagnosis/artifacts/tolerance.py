"""Judges a differing field against `--rtol` and `--atol`."""

from decimal import Decimal, InvalidOperation

from samebits.diagnosis.artifacts.differences import FieldDifference
from samebits.diagnosis.tensors.arrays import from_bytes
from samebits.diagnosis.tensors.gaps import Tolerance, measure


def is_field_within(difference: FieldDifference, tolerance: Tolerance) -> bool | None:
    """Returns None if the recordings do not hold all of the field's values."""
    a, b = difference.fields
    if not (a and b and difference.aspect in ("value", "unreadable")) or a.count != b.count:
        return False
    if not (a.is_complete and b.is_complete):
        return None
    if a.dtype == b.dtype == "text":
        return all(
            _is_text_within(x, y, tolerance) for x, y in zip(a.get_texts(), b.get_texts(), strict=True)
        )
    x, y = (from_bytes(field.values or b"", field.dtype, field.shape) for field in (a, b))
    return bool(x and y) and not ((gap := x and y and measure("", x, y, tolerance)) and gap.outside)


def _is_text_within(a: str, b: str, tolerance: Tolerance) -> bool:
    """Allows one unit of the last digit, since close values can round to neighbouring decimals."""
    try:
        x, y = Decimal(a), Decimal(b)
    except InvalidOperation:
        return a == b
    exponents = x.as_tuple().exponent, y.as_tuple().exponent
    if not (isinstance(exponents[0], int) and isinstance(exponents[1], int)):  # NaN or infinity.
        return a == b
    # JSON and `repr` drop trailing zeros, so a short decimal says nothing about its rounding.
    is_rounded = exponents[0] == exponents[1] <= -3
    last_digit = Decimal(1).scaleb(exponents[0]) if is_rounded else 0
    return float(abs(y - x) - last_digit) <= tolerance.atol + tolerance.rtol * float(abs(x))

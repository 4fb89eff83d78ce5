"""PyTorch's data types. A trace spells each in up to three ways: `c10::BFloat16`, `BFloat16` and `bfloat16`."""

import re

_BYTES = {
    **dict.fromkeys(("bool", "uint8", "int8", "float8"), 1),
    **dict.fromkeys(("float16", "bfloat16", "int16", "uint16"), 2),
    **dict.fromkeys(("float32", "int32", "uint32"), 4),
    **dict.fromkeys(("float64", "int64", "uint64", "complex64"), 8),
    "complex128": 16,
}
_SPELLINGS = {
    **{"float": "float32", "double": "float64", "half": "float16"},
    **{"int": "int32", "long": "int64", "long int": "int64", "__int64": "int64", "long long": "int64"},
    **{"short": "int16", "short int": "int16", "char": "int8", "signed char": "int8"},
    **{"byte": "uint8", "unsigned char": "uint8", "unsigned int": "uint32", "long unsigned int": "uint64"},
    **{"complex<float>": "complex64", "complexfloat": "complex64"},
    **{"complex<double>": "complex128", "complexdouble": "complex128"},
}


def plain_dtype(recorded: str) -> str | None:
    """As `torch.dtype` prints it, with one name for all 8-bit floats. None for what is no tensor's type."""
    word = re.sub(r"^float8.*", "float8", recorded.removeprefix("c10::").lower())
    word = _SPELLINGS.get(word, word)
    return word if word in _BYTES else None


def element_bytes(recorded: str) -> int | None:
    return _BYTES.get(plain_dtype(recorded) or "")

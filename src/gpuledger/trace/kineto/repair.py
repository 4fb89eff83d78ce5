"""Mends the invalid JSON that torch is known to write. It is given only an event that the parser has refused.

Kineto prints names and metadata without escaping them, so they can hold quotes, backslashes, line ends and bytes
that are no UTF-8. It also prints some values bare: inf, nan, N/A, and pointers.
"""

import json
import re

_AFTER_A_NAME = "pid|tid|ph|cat|ts|dur|id|args|totalGlobalMem|computeMajor|numSms"
_NEXT_KEY = r',\s*"[^"\n]*"\s*:'
_CLOSING = rf'(?:\s*\}})+\s*(?:{_NEXT_KEY}|,\s*\{{\s*"|\]|$)'
# A string ends at the first quote after which the JSON goes on. A name can itself look like JSON, so it comes first.
_NAME = re.compile(rf'("name"\s*:\s*)"(.*?)"(?=\s*,\s*"(?:{_AFTER_A_NAME})"\s*:|{_CLOSING})', re.DOTALL)
_STRING = re.compile(rf'("[^"\n]*"\s*:\s*)"(.*?)"(?=\s*{_NEXT_KEY}|{_CLOSING})', re.DOTALL)
_BARE = re.compile(r'("(?:[^"\\]|\\.)*")|-?(?:inf(?:inity)?|nan)|N/A|0x[0-9a-f]+', re.IGNORECASE)


def repaired(piece: bytes) -> bytes:
    text = piece.decode(errors="replace")
    for pattern in (_NAME, _STRING):
        text = pattern.sub(lambda match: match[1] + _as_json(match[2]), text)
    return _BARE.sub(lambda match: match[1] or "null", text).encode()


def _as_json(content: str) -> str:
    try:
        json.loads(f'"{content}"')
    except ValueError:
        return json.dumps(content)
    return f'"{content}"'

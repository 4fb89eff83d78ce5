"""Finds the secrets in text that has to be published: range names, nsys's messages and a sweep's values.

It goes by the name that stands before a value, or by the value's own look. In a command, this guess only hides more:
a number after a secret's name.
"""

import re
from collections.abc import Collection

REDACTED = "<redacted>"
# A name is secret if its last word is one of these: `--hf-token` is, `--token-budget` and `--max-tokens` are not.
_SECRET_WORD = re.compile(
    r"\w*(token|secrets?|passw(or)?d|passphrase|credentials?)|(api|access|secret|private|auth|license|wandb)?key"
    r"|pass|pwd?|pat|creds?|auth|authorization|authentication|bearer|jwt|cookie|sig|signature|dsn|sas"
)
# These may follow that word: `--secret-value`, `--access-key-id`.
_FILLERS = {"value", "string", "str", "id", "header", "b64", "base64"}
# And before these it is no secret: `--eos-token`, `--sort-key`, `--forward-pass`, `--no-auth`.
_HARMLESS = {
    "token": {"eos", "bos", "pad", "unk", "sep", "cls", "mask", "stop", "start", "end", "per", "max", "min", "first"},
    "key": {"sort", "text", "input", "output", "label", "prompt", "json", "cache", "metric", "data", "group", "column"},
    "pass": {"forward", "backward", "single", "multi", "first", "second", "two", "one", "per", "num", "n"},
}
_SWITCHES = {"no", "skip", "disable", "without"}

_QUOTED = r"""\\"(?:[^"\\]|\\[^"])*\\"|"(?:[^"\\]|\\.)*"|'[^']*'"""
_WORD = rf"""(?:{_QUOTED}|\$\([^)]*\)|\\[^"]|(?!(?<=['"])[),])[^\s'"\\;&|])+"""
_NAME = r"(?<![\w.-])(?P<name>[A-Za-z_][\w.-]{0,80})"
_OPTION = r"(?<![\w-])(?P<name>--?[A-Za-z][\w.-]{0,80})"
_NAMED_VALUES = [
    re.compile(pattern)
    for pattern in (
        rf"(?=(?:{_OPTION})(?:=|\s+(?!--))(?P<value>{_WORD}))",  # --key=X, --key X
        rf"(?={_NAME}(?:=|\s+=\s+)(?P<value>{_WORD}))",  # KEY=X, ?token=X, f(key='X')
        rf"""(?={_NAME}\\?["']\s*\]?\s*[:=]\s*(?P<value>{_QUOTED}|[^\s,}}\]]+))""",  # {"key": "X"}, env['KEY'] = 'X'
        rf"""(?={_NAME}:(?!//)[ \t]*(?P<value>{_QUOTED}|[^'"\n,}}]+))""",  # Authorization: Basic X
        rf"""(?=(?<=[("']['"])(?P<name>[A-Z][A-Z0-9_]*)['"],\s*(?P<value>{_QUOTED}))""",  # setdefault("KEY", "X")
    )
]
_SECRET_VALUES = [
    re.compile(pattern)
    for pattern in (
        r"""(?i)\bbearer\s+(?P<value>[^\s'"\\]+)""",
        # To the last `@`, since a password may hold `/` and `@`. A port and a path are no password.
        r"""://(?P<value>[^\s/@:'"]*:(?!\d+/)[^\s'"]*|[^\s/'"]+)@""",
        r"\b(?P<value>(?:hf_|gh[pousr]_|github_pat_|glpat-|sk-|nvapi-|xox[abp]-)(?=[\w-]*[A-Z\d])[\w-]{20,})",
        r"\b(?P<value>AKIA[A-Z\d]{16}|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)",
    )
]
_URL_OR_TOKEN = re.compile(r"\?\w+=|://|Bearer |\b(?:hf_|ghp_|sk-)\w{20}")
_VARIABLE = re.compile(rf"""(?<![\w-])(?P<name>[A-Z][A-Z0-9_]*)=(?P<value>(?:{_QUOTED}|[^\s,;'"])+)""")


def is_secret_name(name: str) -> bool:
    words = [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+", name)]
    while len(words) > 1 and (words[-1] in _FILLERS or words[-1].isdigit()):
        words.pop()
    if words[-2:] in (["api", "keys"], ["api", "tokens"], ["access", "tokens"]):
        return True
    if not words or words[0] in _SWITCHES or not _SECRET_WORD.fullmatch(words[-1]):
        return False
    return len(words) == 1 or words[-2] not in _HARMLESS.get(words[-1], ())


def name_without_secrets(name: str) -> str:
    """Servers name ranges after URLs. Other names, such as `layer key=3`, must stay apart, so they are left alone."""
    return without_secrets(name, None) if _URL_OR_TOKEN.search(name) else name


def without_secrets(text: str, public_variables: Collection[str] | None) -> str:
    """The value of any variable that is set inline goes too, unless `public_variables` is None or has it."""
    found = [match for pattern in _NAMED_VALUES for match in pattern.finditer(text) if is_secret_name(match["name"])]
    found += [match for pattern in _SECRET_VALUES for match in pattern.finditer(text)]
    if public_variables is not None:
        found += [match for match in _VARIABLE.finditer(text) if match["name"] not in public_variables]
    pieces, position = [], 0
    for start, end in sorted(match.span("value") for match in found):
        if start >= position:
            pieces += [text[position:start], REDACTED]
        position = max(position, end)
    return "".join([*pieces, text[position:]])

"""What each command prints with `--json`. Keys are only added while `answer_version` is 1."""

ANSWER_VERSION = 1

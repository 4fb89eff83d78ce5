"""The error with which a program ended, from the output that nsys keeps. It can hold anything, and is never stored."""

import re

from gpuledger.trace.sqlite.database import Database

LAST_LINES, LAST_CHARACTERS, LONGEST = 5, 20_000, 300
_ERROR = re.compile(
    r"^(\[\w+\]: )?[\w.]*(Error|Exception)(:|$)|^(\S+: )?(?i:(fatal )?error): *[^\d\s.]"
    r"|(?i:cuda|cudnn|nccl) (?i:error|failure)"
    r"|No such file or directory|command not found|No module named|error while loading shared libraries"
    r"|Segmentation fault|terminate called"
)


def read_last_error(database: Database) -> str:
    if not (database.has("ProcessStreams", "filenameId", "contentId") and database.has("StringIds", "id", "value")):
        return ""
    texts = database.rows(
        f"SELECT substr(text.value, -{LAST_CHARACTERS}) FROM ProcessStreams "
        "JOIN StringIds AS text ON text.id = contentId "
        "JOIN StringIds AS file ON file.id = filenameId WHERE file.value LIKE '%stderr%'"
    )
    lines = [line.strip() for (text,) in texts for line in str(text).strip().splitlines()[-LAST_LINES:]]
    return next((line[:LONGEST] for line in reversed(lines) if _ERROR.search(line) and "warn" not in line.lower()), "")

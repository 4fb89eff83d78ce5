"""Where a report belongs in a job. Of the environment, only a rank and a size are kept; the rest becomes digests."""

import re

from gpuledger.capture.launchers.rank_variables import JOB_VARIABLES, LOCAL_RANK, RANK_VARIABLES, rank_in
from gpuledger.common.digests import data_digest
from gpuledger.trace.model import Origin
from gpuledger.trace.sqlite.database import Database

LAST_DATE_NS = 1 << 62
_NAMES = "|".join({*JOB_VARIABLES, LOCAL_RANK, *(name for pair in RANK_VARIABLES for name in pair)})
# One row a variable, with the value in quotes; or all of them in one row, between semicolons.
_ASSIGNMENT = re.compile(rf'(?:^|;)({_NAMES})="?([^";]*)')


def read_origin(database: Database, gpus: set[int]) -> Origin:
    """`gpus` are the numbers of those that ran anything."""
    system = dict(
        database.select("TARGET_INFO_SYSTEM_ENV", "name", "value", where="name IN ('Hostname', 'DeviceEnvironment')")
    )
    of_process = database.select("META_DATA_CAPTURE", "value", where="name = 'PROCESS_0:ENVIRONMENT_VARIABLE'")
    texts = [system.get("DeviceEnvironment"), *(text for (text,) in of_process)]
    variables = {name: value for text in texts for name, value in _ASSIGNMENT.findall(str(text))}
    rank, size = rank_in(variables)
    is_a_date = f"typeof(utcEpochNs) = 'integer' AND utcEpochNs BETWEEN 1 AND {LAST_DATE_NS}"
    started = database.select("TARGET_INFO_SESSION_START_TIME", "utcEpochNs", where=is_a_date)
    uuids = {uuid for number, uuid in database.select("TARGET_INFO_GPU", "id", "uuid") if number in gpus and uuid}
    return Origin(
        started_ns=started[0][0] if started else None,
        rank=rank,
        size=size,
        host=_digest(system["Hostname"]) if system.get("Hostname") else None,
        job={name: _digest(variables[name]) for name in JOB_VARIABLES if variables.get(name)},
        gpus=sorted(map(_digest, uuids)),
    )


def _digest(value: object) -> str:
    return data_digest(str(value))[:16]

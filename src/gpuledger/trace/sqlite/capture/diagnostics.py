"""What nsys says of its own capture: whether it traced CUDA, and whether it lost events."""

import re
from collections import Counter
from typing import NamedTuple

from gpuledger.common.formatting import code
from gpuledger.common.privacy import public_message, public_text
from gpuledger.formats.analysis import ResultWarning
from gpuledger.trace.damage import is_more_than_a_few
from gpuledger.trace.sqlite.capture.output import read_last_error
from gpuledger.trace.sqlite.database import Database

MOST_DIAGNOSTICS = 5
ERROR = 3  # a severity
# Work that is in flight when a capture stops has no end yet.
_CUT_OFF = re.compile(r"incomplete CUPTI events dropped:\s*(\d+)|(\d+) CUPTI events were detected incomplete")
_LOST = re.compile(r"\b(lost|dropp(ed|ing)|overflow\w*|incomplete|discarded|truncated)\b", re.IGNORECASE)
_NOT_ABOUT_CUDA = re.compile(r"sampl|OS runtime|OpenGL|Vulkan|perf event|FTrace|ETW|schedul", re.IGNORECASE)
_UNSUPPORTED = re.compile(r"CUDA.*(not supported|failed|error)|CUPTI.*(fail|error)", re.IGNORECASE)
_FAILED = re.compile(
    r"(CUDA injection|CUPTI).*(fail|error)|CUDA tracing (is not supported|data was not collected)|No CUDA trace"
    r"|Protected Memory|Confidential Comput",
    re.IGNORECASE,
)
# nsys says these of every process that made no CUDA call, whether it never tried or could not be traced.
_SILENT = re.compile(r"No CUDA events (were )?collected|CUDA profiling might (have not|not have) (been )?started")
_CUDA_LOST = re.compile(
    r"Not all CUDA events|(CUDA|CUPTI)(?!.*: 0\b).*\b(lost|dropped|incomplete|overflow)"
    r"|incomplete CUPTI events dropped:\s*[1-9]"
)
_ABOUT_THE_RUN = re.compile(rf"(?i)^(?!.*({_NOT_ABOUT_CUDA.pattern}|NVTX))|CUDA|CUPTI")
_STARTED = re.compile(r"CUDA injection initialized|Number of CUDA events collected")
_TRACE_CUDA = "Capture again with `cuda` in nsys's `--trace`."
_UNKNOWN = "nothing is known about the GPU"


class Diagnosis(NamedTuple):
    warnings: list[ResultWarning]
    cut_off_events: int  # the few that the capture's stop left without an end
    last_error: str = ""


def diagnose(database: Database, operation_count: int, has_calls: bool) -> Diagnosis:
    said = sorted(
        (severity if isinstance(severity, int) else 0, _publishable(str(text)))
        for severity, text in database.select("DIAGNOSTIC_EVENT", "severity", "text", where="text IS NOT NULL")
    )
    cut_off = sum(int(match[1] or match[2]) for _, text in said if (match := _CUT_OFF.search(text)))
    is_routine = not is_more_than_a_few(cut_off, operation_count)
    warnings = _about_lost_events([entry for entry in said if not (is_routine and _CUT_OFF.search(entry[1]))])
    if operation_count:
        return Diagnosis(warnings, cut_off * is_routine)
    last_error = read_last_error(database)
    if doubt := _doubt(database, said, has_calls, has_failed=bool(last_error)):
        warnings.append(doubt)
    return Diagnosis(warnings, cut_off * is_routine, last_error)


def _publishable(text: str) -> str:
    return public_message(re.sub(r"(?<![\w/])/[^\s'\"]+", "<path>", public_text(text)))


def _doubt(database: Database, said: list[tuple[int, str]], has_calls: bool, has_failed: bool) -> ResultWarning | None:
    """For a trace with no GPU work: why that need not mean that there was none."""

    def unknown(reason: str, remedy: str) -> ResultWarning:
        return ResultWarning(code="gpu_not_traced", message=f"{reason}, so {_UNKNOWN}. {remedy}")

    def quoted(pattern: re.Pattern[str], least_severity: int = 0) -> str:
        return next((code(text, 300) for level, text in said if level >= least_severity and pattern.search(text)), "")

    traced = [kind for (kind,) in database.select("META_DATA_CAPTURE", "value", where="name = 'CAPTURE_EVENT_TYPE'")]
    asked_for_cuda, had_no_gpu = any("cuda" in str(kind).lower() for kind in traced), _had_no_gpu(database)
    if traced and not has_calls and not asked_for_cuda:
        return unknown("CUDA was not traced", _TRACE_CUDA)
    if failure := quoted(_FAILED) or ("" if had_no_gpu else quoted(_ABOUT_THE_RUN, ERROR)):
        return unknown(
            "nsys could not trace CUDA",
            f"It said: {failure} Mend what it names. Use an nsys at least as new as the driver, with no other profiler "
            "attached; `gpuledger doctor` makes a test capture.",
        )
    if loss := quoted(_CUDA_LOST):
        return unknown(
            "nsys may have lost CUDA's events",
            f"It said: {loss} That happens when a program hangs on the GPU, crashes or is killed. Let it end by "
            "itself, or stop the capture before that with `cudaProfilerStop`.",
        )
    if has_failed:
        return unknown(
            "The program wrote an error, and no GPU work was recorded",
            "It may have failed before it got that far. `gpuledger analyze` on the trace prints that error.",
        )
    if has_calls or had_no_gpu:
        return None
    if silence := quoted(_SILENT):
        message = (
            f"nsys said: {silence} Either the program made no CUDA call during the capture, or nsys could "
            "not see it. Check that the work is not in a forked child (`forks: true`) or in a container that the "
            "program starts, and run `gpuledger doctor`. If it really uses no GPU, give the workload "
            "`expect: [{status: cpu_only}]`."
        )
        return ResultWarning(code="no_cuda_events", message=message)
    is_traced = asked_for_cuda or quoted(_STARTED)
    return None if is_traced else unknown("Nothing in the trace shows that CUDA was traced", _TRACE_CUDA)


def _had_no_gpu(database: Database) -> bool:
    """Whether the trace describes its machine, and that had neither a GPU nor a driver for one."""
    names = "name IN ('NvDriverVersion', 'CudaDriverVersion')"
    versions = [str(value) for (value,) in database.select("TARGET_INFO_SYSTEM_ENV", "value", where=names)]
    return bool(versions) and not "".join(versions).strip("0") and not database.select("TARGET_INFO_GPU", "id")


def _about_lost_events(said: list[tuple[int, str]]) -> list[ResultWarning]:
    """Nearly every capture also warns that events "might" be missing, or about tracers that we do not read."""
    lost: Counter[str] = Counter()
    examples, unsupported = {}, set()
    for severity, text in said:
        about_cuda = re.search("CUDA|CUPTI|NVTX", text) or not _NOT_ABOUT_CUDA.search(text)
        if _LOST.search(text) and about_cuda and not re.search(r"\b(lost|dropped)( events)?: 0\b", text):
            kind = re.sub(r"\d+", "N", text)
            lost[kind] += 1
            examples[kind] = text
        elif severity >= 2 and _UNSUPPORTED.search(text):
            unsupported.add(text)
    warnings = [
        ResultWarning(
            code="events_lost",
            message=f"nsys reported{f' {count} times' if count > 1 else ''}: {code(examples[kind], 300)} "
            "Counts and times may be too low. Capture a shorter window.",
        )
        for kind, count in lost.most_common(MOST_DIAGNOSTICS)
    ]
    return warnings + [
        ResultWarning(code="nsys_diagnostic", message=f"nsys reported: {code(text, 300)}")
        for text in sorted(unsupported)[:MOST_DIAGNOSTICS]
    ]

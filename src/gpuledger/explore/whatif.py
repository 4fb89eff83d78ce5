"""`gpuledger whatif`: the prediction for a stored result, as text or JSON."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from gpuledger.common.errors import InputError
from gpuledger.common.formatting import as_json, duration, percent
from gpuledger.diagnosis.whatif import predict
from gpuledger.explore.answers import ROWS, cut, fitting
from gpuledger.explore.records import answer_about, path_record
from gpuledger.explore.result import Compared, NoTablesError, Result, opened
from gpuledger.explore.text import answer_lines
from gpuledger.formats.critical_path import PredictedTimes, Prediction
from gpuledger.report.critical_path import what_bounds


class Asked(NamedTuple):
    faster: Sequence[tuple[str, float]]
    without: Sequence[str]


def prediction_for(path: Path, asked: Asked) -> tuple[Result, Prediction]:
    with opened(path) as result:
        if isinstance(result, Compared):
            raise InputError(f"{path}: is a comparison. Name the result of one of its sides.")
        try:
            return result, predict(result.analysis, lambda report: result.part(report).ledger, *asked)
        except NoTablesError as error:
            raise InputError(f"A replay needs the stored tables, which {error}") from None


def whatif(path: Path, asked: Asked, wants_json: bool, limit: int | None) -> list[str]:
    result, prediction = prediction_for(path, asked)
    answer = answer_about(result, "whatif") | {"headline": " ".join(_sentences(prediction, is_changed=any(asked)))}
    critical = {"critical_path": path_record(prediction["critical_path"])}
    if wants_json:
        return [as_json(fitting({**answer, **prediction, **critical}, limit))]
    return list(answer_lines(cut(answer | critical, limit or ROWS)))


def _sentences(prediction: Prediction, is_changed: bool) -> Iterator[str]:
    if not is_changed:
        yield f"The steady state takes {duration(prediction['recorded_ns'])}. Name a change with --faster or --without."
    else:
        yield f"The steady state: {_becomes(prediction)}."
        if iteration := prediction["iteration"]:
            yield f"The mean period, from the end of one iteration to the end of the next: {_becomes(iteration)}."
    yield what_bounds(prediction["critical_path"], "The run then waits for" if is_changed else "The run waits for")


def _becomes(times: PredictedTimes) -> str:
    gain, recorded = times["gain_ns"], times["recorded_ns"]
    change = (
        f"{duration(abs(gain))} {'less' if gain > 0 else 'more'}, or {percent(abs(gain), recorded)}"
        if gain
        else "no gain"
    )
    return f"{duration(recorded)} becomes {duration(times['predicted_ns'])} ({change})"

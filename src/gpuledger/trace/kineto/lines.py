"""The line of each call, which torch knows but does not write. Our own capture adds it to the trace.

A line becomes a frame of its own, between the function and what that line calls:

    [ train.py(12): step                                        ]
       [ train.py(15): step   ]      [ train.py(16): step    ]
       [ net.py(7): forward   ]      [ built-in method item  ]
"""

import numpy as np

from gpuledger.columns.lookup import matching_rows
from gpuledger.trace.kineto.events import Columns, Distinct
from gpuledger.trace.kineto.pieces import Lines
from gpuledger.trace.model import NONE


def with_lines(frames: Columns, labels: Distinct, lines: Lines, base_ns: int) -> Columns:
    renamed = labels.codes([lines.renamed.get(name, name) for name in list(labels)])
    label = np.repeat(labels.codes(lines.calls), [len(starts) for starts in lines.calls.values()])
    starts = np.array([start - base_ns for starts in lines.calls.values() for start in starts], np.int64)
    callee = matching_rows((frames["start"],), (starts,))
    added = {name: values[callee[callee != NONE]] for name, values in frames.items()} | {"label": label[callee != NONE]}
    # Of two frames with the same times, the earlier row is the outer.
    return {name: np.append(added[name], own) for name, own in (frames | {"label": renamed[frames["label"]]}).items()}

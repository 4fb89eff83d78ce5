"""What a trace says of the program's own code: operators, modules, Python frames and allocations.

There can be millions of each, so they are tables of their own and no scopes.
"""

from dataclasses import dataclass, field

from gpuledger.columns.lookup import ABSENT
from gpuledger.columns.table import Int32, Int64, Table, Text, optional

HOST_MEMORY = -1  # in place of a GPU's number


@dataclass(frozen=True, eq=False)
class HostSpans(Table):
    """Calls on the host, in no particular order."""

    start: Int64
    end: Int64
    thread: Int32
    label: Int32  # a row of Operators, ModuleNames or Functions


@dataclass(frozen=True, eq=False)
class OperatorCalls(HostSpans):
    sequence: Int64 = optional(ABSENT)  # shared by a forward call and its backward call
    forward_thread: Int32 = optional(0)  # 0 for a forward call; else autograd's number for the forward call's thread


@dataclass(frozen=True, eq=False)
class Operators(Table):
    """An operator with one set of inputs. Each text is a JSON list with an entry for each input, or empty."""

    name: Text
    shapes: Text
    dtypes: Text = optional("")
    values: Text = optional("")  # of the inputs that are no tensors, each as a string
    strides: Text = optional("")


@dataclass(frozen=True, eq=False)
class ModuleNames(Table):
    name: Text
    class_name: Text  # empty if unknown


@dataclass(frozen=True, eq=False)
class Functions(Table):
    """Python functions. One that is written in C has no file."""

    file: Text
    line: Int32
    name: Text
    caller: Int32 = optional(ABSENT)  # in a trace that gives whole stacks; it is always an earlier row


@dataclass(frozen=True)
class Code:
    operators: Operators = field(default_factory=Operators.from_rows)
    operator_calls: OperatorCalls = field(default_factory=OperatorCalls.from_rows)
    module_names: ModuleNames = field(default_factory=ModuleNames.from_rows)
    module_calls: HostSpans = field(default_factory=HostSpans.from_rows)
    functions: Functions = field(default_factory=Functions.from_rows)
    python_calls: HostSpans = field(default_factory=HostSpans.from_rows)


@dataclass(frozen=True, eq=False)
class Allocations(Table):
    """Each allocation and each free, in time order. A total is the allocator's, afterwards; ABSENT if unknown."""

    time: Int64
    process: Int32
    thread: Int32  # or ABSENT
    gpu: Int32  # its number, or HOST_MEMORY
    address: Int64  # 0 if unknown
    bytes: Int64  # negative for a free
    allocated: Int64 = optional(ABSENT)
    reserved: Int64 = optional(ABSENT)

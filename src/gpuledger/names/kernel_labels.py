"""Short labels for kernels, which keep what tells them apart.

Libraries run many kernels through one wrapper, so the function's own name says little:

    void cutlass::Kernel2<cutlass_80_tensorop_s1688gemm_64x256_16x4_tn_align4>(T1::Params)
    void at::native::vectorized_elementwise_kernel<(int)4, at::native::FillFunctor<float>, ...>(int, T2, T3)
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable

from gpuledger.common.formatting import shortened
from gpuledger.names.recorded import qualified_name

LONGEST_NAME, LONGEST_DETAIL = 60, 32
# These say nothing at all of what they run.
_BARE_WRAPPER = re.compile(r"(?i)(device_|static_|_)?kernel(\d|_entry|_agent|_?functor)?")
_WRAPPER = re.compile(r".*(elementwise_kernel|multi_tensor_apply_kernel|reduce_kernel)|par_\w+|(cuda_)?parallel_\w+")
# Words that wrappers put around the one that counts.
_PLUMBING = re.compile(
    r"(gpu_(index_)?kernel\w*|[AB]?(Unary|Binary)Functor|ReduceOp|func_wrapper_t|Tensor(List|Iterator|Info)\w*|\w*[Tt]raits"
    r"|enable_\w+|int|bool|long|unsigned|char|short|float|double|void|const|lambda|instance|operator|unnamed|T\d+|\d\w*"
    r"|B?Float\d+|Half|__\w+|\w+_t|[Aa]rray|OpaqueType)"
)


def identity(name: str) -> str:
    """The part of a kernel's name that says what it does."""
    qualified = qualified_name(name)
    return name if _BARE_WRAPPER.fullmatch(qualified.rpartition("::")[2]) else qualified


def telling_word(name: str, short_name: str) -> str | None:
    """For a wrapper, what it runs: the first of its template's arguments that is neither a namespace nor plumbing."""
    if not (_BARE_WRAPPER.fullmatch(short_name) or _WRAPPER.fullmatch(short_name)):
        return None
    words = re.findall(r"(?:\w+::)*\w+", name.partition(f"{short_name}<")[2].replace("<unnamed>::", ""))
    for *namespaces, word in (qualified.split("::") for qualified in words):
        if not _PLUMBING.fullmatch(word):
            return str(word)
        if namespaces and word.endswith("traits"):  # such as wgrad_indexed::Kernel_traits
            return str(namespaces[-1])
    return None


def kernel_labels(kernels: Iterable[tuple[str, str]]) -> dict[str, str]:
    """A short label for each kernel's full name. No two labels are the same."""
    families: dict[str, list[str]] = defaultdict(list)
    for name, short_name in sorted(kernels):
        families[_own_label(name, short_name)].append(name)
    labels, taken = {}, Counter[str]()
    for shared, names in families.items():
        for name, detail in zip(names, _differences(names), strict=True):
            opening = f"{shared[:-1]}, " if shared.endswith(">") else f"{shared}<"
            label = f"{opening}{shortened(detail, LONGEST_DETAIL)}>" if detail else shared
            taken[label] += 1
            labels[name] = label if taken[label] == 1 else f"{label} #{taken[label]}"
    return labels


def _own_label(name: str, short_name: str) -> str:
    word = telling_word(name, short_name)
    if word and _BARE_WRAPPER.fullmatch(short_name):
        return shortened(word, LONGEST_NAME)
    return shortened(f"{short_name}<{word}>" if word else short_name, LONGEST_NAME)


def _differences(names: list[str]) -> list[str]:
    """For each name, the words at which it parts from the others, as few as tell it apart."""
    if len(names) == 1:
        return [""]
    words = [re.findall(r"\w+", name) for name in names]
    if all(len(of_name) <= 2 for of_name in words):  # one long word, whose middle was cut from the label
        words = [re.findall(r"[^\W_]+", name) for name in names]
    details: list[list[str]] = [[] for _ in names]
    pending = [(list(range(len(names))), 0)]
    while pending:
        members, position = pending.pop()
        branches = defaultdict(list)
        for member in members:
            branches["".join(words[member][position : position + 1])].append(member)
        for word, group in branches.items():
            for member in group if word and len(branches) > 1 else ():
                details[member].append(word)
            if word and len(group) > 1:
                pending.append((group, position + 1))
    return [", ".join(parts) for parts in details]

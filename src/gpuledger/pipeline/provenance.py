"""What is published of a workload's commands and code. A value appears only if it is known to be harmless."""

import os
from collections.abc import Collection, Iterable
from pathlib import Path

from gpuledger.capture.environment import find_program
from gpuledger.capture.git import listed_files
from gpuledger.capture.inputs.files import SETTINGS, is_code, name_of
from gpuledger.capture.inputs.places import library_of
from gpuledger.capture.revisions.tree import Tree
from gpuledger.common.digests import DigestCache, data_digest
from gpuledger.common.privacy import public_text, public_word, public_words
from gpuledger.pipeline.targets import Target

OTHER_CODE = "(tracked code and settings that are not Python)"  # among the digests, for what may be thousands of files


def public_commands(target: Target) -> dict[str, list[str]]:
    workload = target.workload
    if workload.builtin:
        return {"command": ["python", f"cuda_targets/{workload.builtin}.py"]}
    workdir = Path(workload.workdir).resolve()
    root = target.present.project_root(workdir if workdir.is_dir() else Path())
    declared = target.variant.public_values.values()

    def is_harmless(value: str) -> bool:
        """A module counts as its file."""
        paths = (
            os.path.normpath(workdir / own) for own in (value, f"{value.replace('.', '/')}.py", value.replace(".", "/"))
        )
        in_project = (path for path in paths if Path(path).is_relative_to(root) and os.path.lexists(path))
        return value in declared or (not {"..", ""} & set(value.strip("/").split("/")[1:]) and any(in_project))

    def public(command: list[str]) -> list[str]:
        if workload.publish_command:
            return list(map(public_text, command))
        program, *words = command
        is_program = "=" not in program or find_program(program, workload, os.environ)
        first = (
            public_text(program if is_harmless(program) else Path(program).name) if is_program else public_word(program)
        )
        return [first, *public_words(words, is_harmless)]

    return {key: public(command) for key, command in workload.commands.items() if command}


def code_digests(target: Target, used: Iterable[Path], tree: Tree | None) -> dict[str, str]:
    """Of the code that ran or was named. A revision's has the working tree's names, so that the two can be compared.

    The names of data files, and the digest of a `.env`, can be secrets.
    """
    digests, root = {public_text(name): digest for name, digest in target.sources.items()}, target.present.root
    if target.workload.builtin:
        return digests
    working = target.working_root
    declared = {Path(name).resolve(): name for name in target.working_sources}
    for file in {*used, *((tree and tree.twin(file)) or file for file in declared)}:
        original = tree.original(file) if tree else file
        is_source = is_code(file.name) or (file.name.endswith(SETTINGS) and not file.name.startswith("."))
        is_own = original in declared or (is_source and original.is_relative_to(working) and not library_of(original))
        if is_own and (name := declared.get(original) or name_of(original, root)).isprintable():
            digests |= {public_text(name): digest} if (digest := target.digests.of(file)) else {}
    other = other_code_digest(target, tree.root if tree else working, target.planned.left_out, target.digests)
    return dict(sorted((digests | ({OTHER_CODE: other} if other else {})).items()))


def other_code_digest(target: Target, top: Path, left_out: Collection[str], digests: DigestCache) -> str | None:
    """Nothing tells which of these a program read or compiled. `top` is the working tree's, or a revision's."""
    working, ours = target.working_root, [Path(name).resolve() for name in left_out]
    # Workloads write JSON.
    names = (
        name
        for name in listed_files(top)
        if (is_code(name) or name.endswith(SETTINGS)) and not name.endswith((".py", ".json"))
    )
    own = [name for name in names if not any(map((working / name).is_relative_to, ours))]
    return data_digest([digests.of(top / name) for name in own]) if own and not target.workload.sources else None

"""What is published of a workload's commands. A value appears only if it is known to be harmless."""

import os
from pathlib import Path

from gpuledger.capture.process.environment import find_program
from gpuledger.common.privacy import public_text, public_word, public_words
from gpuledger.pipeline.plan.targets import Target


def public_commands(target: Target) -> dict[str, list[str]]:
    workload = target.workload
    if workload.builtin:
        return {"command": ["python", f"cuda_targets/{workload.builtin}.py"]}
    workdir = Path(workload.workdir).resolve()
    root = target.project.lookups.project_root(workdir if workdir.is_dir() else Path())
    declared = target.variant.public_values.values()

    def is_harmless(value: str) -> bool:
        """A declared parameter is, and so is a path or a module in the project."""
        module = value.replace(".", "/")
        paths = (os.path.normpath(workdir / name) for name in (value, f"{module}.py", module))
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

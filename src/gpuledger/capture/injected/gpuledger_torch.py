"""Records some steps of an unmodified program with torch.profiler. It runs in the workload's Python, from 3.8 on.

A step ends when the optimiser has stepped. In a program without one, it ends when the model is called again.
Each process leaves a trace, and a note of how far it got.
"""

from __future__ import annotations

import atexit
import gc
import json
import os
import sys
import traceback
import weakref
from collections import Counter, defaultdict
from typing import Any

ORDER_VARIABLE = "GPULEDGER_TORCH"


def install() -> None:
    sys.meta_path.insert(0, _AfterTorch())


class _AfterTorch:
    """Importing torch here would come before the program has set its environment."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != "torch":
            return None
        others = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
        spec: Any = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec and spec.loader:
            load = spec.loader.exec_module

            def load_and_watch(module: Any) -> None:
                load(module)
                if module.__name__ == "torch" and self in sys.meta_path:
                    sys.meta_path.remove(self)
                    _Recorder(module, json.loads(os.environ[ORDER_VARIABLE])).watch()

            spec.loader.exec_module = load_and_watch
        return spec


class _Recorder:
    def __init__(self, torch: Any, order: dict[str, Any]) -> None:
        self.torch, self.order, self.steps = torch, order, 0
        self.calls: Counter[int] = Counter()  # by a module's id
        self.model: int | None = None
        self.model_class: str | None = None
        self.optimizer: Any = None
        self.profiler: Any = None
        self.search: Any = None  # the hook on all modules
        self.first_lines: dict[tuple[str, int], int] = {}  # by function and line, of the frames that were running
        self.is_done, self.pid = False, 0
        self.is_compiling = getattr(getattr(torch, "compiler", None), "is_compiling", lambda: False)

    def watch(self) -> None:
        self.note("imported")
        atexit.register(self.at_exit)
        try:
            if self.order["of"] == "program":
                self.start(None)
            if self.order["of"] in (None, "optimizer"):
                __import__("torch.optim.optimizer")
                sys.modules["torch.optim.optimizer"].register_optimizer_step_post_hook(self.after_optimizer)
            if self.order["of"] in (None, "model"):
                self.search = self.torch.nn.modules.module.register_module_forward_pre_hook(self.before_any_module)
        except Exception:
            self.give_up()

    def after_optimizer(self, optimizer: Any, *_: Any) -> None:
        if self.is_compiling() or self.is_done or self.model:
            return
        # Of several optimisers, as in a GAN, one marks the steps.
        if self.optimizer is None or self.optimizer() is None:
            self.optimizer = weakref.ref(optimizer)
            self.end_search()
        if self.optimizer() is optimizer:
            self.end_step()

    def before_any_module(self, module: Any, *_: Any) -> None:
        """The model is the first module with weights that the program itself calls often enough.

        A hook on the model alone would be cheaper, but would be saved with it when the program pickles it.
        """
        if self.is_compiling() or self.is_done:
            return
        if self.model is None and not _is_inside_a_module() and next(module.parameters(), None) is not None:
            self.calls[id(module)] += 1
            is_first = len(self.calls) == self.calls[id(module)] == 1
            is_model = self.calls[id(module)] >= max(self.order["skip"], 2)
            # Removing the hook makes torch.compile compile again, so it goes before the first call if it can.
            if (is_first or is_model) and self.order["of"] != "model" and _has_one(self.torch.optim.Optimizer):
                self.end_search()
            elif is_model:
                self.model, self.steps = id(module), self.calls[id(module)] - 2
                self.model_class = type(module).__name__
        if self.model == id(module):
            self.end_step()

    def end_search(self) -> None:
        if self.search:
            self.search.remove()  # it slows every module's call
            self.search = None

    def end_step(self) -> None:
        if self.torch.utils.data.get_worker_info():
            return
        self.steps += 1
        steps, skip, record = self.steps, self.order["skip"], self.order["record"]
        try:
            if steps == skip:
                self.note_frames()
            if self.profiler:
                self.label()
                self.profiler.step()
            elif steps >= skip - 1:
                # The profiler's own first step is slow, and is thrown away.
                self.start(self.torch.profiler.schedule(wait=0, warmup=skip - steps, active=record, repeat=1))
            if steps == skip + record:
                self.finish()
        except Exception:
            self.give_up()
        if self.is_done and self.order["stop"]:
            sys.exit(0)

    def note_frames(self) -> None:
        """Torch names a function by its first line; but one that is running already, by the line that it is at."""
        for frame, line in traceback.walk_stack(sys._getframe()):
            self.first_lines[frame.f_code.co_name, line] = frame.f_code.co_firstlineno

    def start(self, schedule: Any) -> None:
        if self.torch.autograd._profiler_enabled():
            raise RuntimeError("Profiler is already enabled")
        self.note_frames()
        details = dict.fromkeys(("record_shapes", "with_stack", "profile_memory"), self.order["details"])
        self.profiler, self.pid = (
            self.torch.profiler.profile(schedule=schedule, on_trace_ready=self.save, **details),
            os.getpid(),
        )
        self.profiler.start()

    def label(self) -> None:
        """The reader leaves out what follows the whole steps, such as the end of the program."""
        if (whole := self.steps - self.order["skip"]) > 0 or self.order["of"] == "program":
            self.profiler.add_metadata_json("gpuledger_keys_version", "1")
            self.profiler.add_metadata_json("gpuledger_steps", str(max(whole, 0)))
            self.profiler.add_metadata("gpuledger_torch", str(self.torch.__version__))
            self.profiler.add_metadata_json("gpuledger_model", json.dumps(self.model_class))

    def save(self, profiler: Any) -> None:
        if self.steps > self.order["skip"] or self.order["of"] == "program":
            rank = os.environ.get("RANK", "")
            name = f"trace.{rank.zfill(7) if rank.isdigit() else 'x'}.{os.getpid():07}"
            partial = os.path.join(self.order["folder"], f"{name}.partial")
            profiler.export_chrome_trace(partial)
            if self.order["details"]:
                _add_to_trace(partial, "gpuledger_lines", _lines(self.torch, profiler, self.first_lines))
            os.rename(partial, os.path.join(self.order["folder"], f"{name}.json"))

    def finish(self) -> None:
        self.is_done = True
        self.profiler.stop()

    def at_exit(self) -> None:
        try:
            if self.profiler and not self.is_done and self.pid == os.getpid():
                self.label()
                self.finish()
            self.note(f"steps {self.steps or max(self.calls.values(), default=1) - 1}")
        except Exception:
            self.give_up()

    def give_up(self) -> None:
        """The program goes on without the profiler."""
        self.is_done = True
        self.end_search()
        traceback.print_exc()
        self.note("failed")

    def note(self, text: str) -> None:
        with open(os.path.join(self.order["folder"], "notes"), "a") as file:
            file.write(f"{text}\n")


def _lines(torch: Any, profiler: Any, first_lines: dict[tuple[str, int], int]) -> dict[str, Any]:
    """As trace/kineto/lines.py reads them."""
    kinds, calls, renamed = torch._C._profiler._EventType, defaultdict(list), {}
    pending = list(profiler.profiler.kineto_results.experimental_event_tree())
    while pending:
        pending += (event := pending.pop()).children
        if event.tag not in (kinds.PyCall, kinds.PyCCall):
            continue
        caller = event.extra_fields.caller
        file, line, function = caller.file_name, caller.line_number, caller.function_name
        # The outermost frame is given as its own caller.
        if not file.startswith("torch/") and (name := f"{file}({line}): {function}") != event.name:
            calls[name].append(event.start_time_ns)
            if (function, line) in first_lines:
                renamed[name] = f"{file}({first_lines[function, line]}): {function}"
    return {"calls": calls, "renamed": renamed}


def _add_to_trace(path: str, key: str, value: Any) -> None:
    with open(path, "r+b") as file:
        start = file.seek(-min(64, os.path.getsize(path)), os.SEEK_END)
        file.seek(start + file.read().rindex(b"}"))
        file.write(f', "{key}": {json.dumps(value)}}}'.encode())
        file.truncate()


def _has_one(kind: type) -> bool:
    return any(issubclass(type(own), kind) for own in gc.get_objects())


def _is_inside_a_module() -> bool:
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    return sum(frame.f_code.co_name == "_call_impl" for frame in frames) > 1

"""config/config.yaml: workloads, devices and comparisons."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    WithJsonSchema,
    field_validator,
    model_validator,
)

from gpuledger.common.errors import InputError, did_you_mean
from gpuledger.config.analysis import Categories, Expectation, Peaks, Scopes, Thresholds
from gpuledger.config.base import Arguments, Name, OneOrMore, Pattern, Scalar, ScopeName, Section, Texts
from gpuledger.config.gates import parse_gate
from gpuledger.config.launchers import why_not_launchable
from gpuledger.config.sweeps import FILLED_KEYS, Parameters, check_sweep

CONFIG_VERSION = 1
IMPORTED, SYNTHETIC = "imported", "synthetic"
DEFAULT_MARGIN = 0.02
MOST_REPEATS = 100
MOST_ADDED_RUNS = 12  # by default, runs are added up to this many a side


def _minutes(value: Any) -> Any:
    """Minutes from `90`, `90m`, `2h`, `1d`, or SLURM's `[days-]hours:minutes:seconds`."""
    if not isinstance(value, str) or value.isdigit():
        return value
    if match := re.fullmatch(r"(\d+) ?(m|min|h|d)", value):
        return int(match[1]) * {"h": 60, "d": 1440}.get(match[2], 1)
    if match := re.fullmatch(r"(?:(\d+)-)?(\d+):(\d\d):(\d\d)", value):
        days, hours, minutes, seconds = (int(part or 0) for part in match.groups())
        return days * 1440 + hours * 60 + minutes + (seconds > 0)
    raise ValueError(f"'{value}' is not a time limit. Write minutes (90), a unit (2h), or 01:30:00.")


def _seconds(value: Any) -> Any:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?(s|m|min)", value) if isinstance(value, str) else None
    return float(match[1]) * (1 if match[2] == "s" else 60) if match else value


def _ranks(value: Any) -> Any:
    words = {"true": True, "yes": True, "false": False, "no": False}
    if str(value).lower() in words:
        return words[str(value).lower()]
    if not re.fullmatch("[1-9][0-9]{0,5}", str(value)):
        raise ValueError("must be `true`, or the number of ranks. To trace only some, list them under `trace_ranks`.")
    return int(value)


def _listed_ranks(value: Any) -> Any:
    if not all(re.fullmatch("[0-9]+", str(rank)) for rank in (value if isinstance(value, list) else [value])):
        raise ValueError("must list each rank by its number, such as [0, 1]")
    return value


def _check_gate(rule: str) -> str:
    try:
        parse_gate(rule)
    except InputError as error:
        raise ValueError(str(error)) from None
    return rule


Minutes = Annotated[PositiveInt, BeforeValidator(_minutes), WithJsonSchema({"type": ["integer", "string"]})]
_SECONDS = BeforeValidator(_seconds, json_schema_input_type=float | str | None)
_ANNOTATIONS = ("operators", "shapes", "modules")
_OF_NSYS = {
    *("builtin", "load", "delay", "duration", "capture_range", "graphs", "gpu_metrics", "forks"),
    *("nsys_flags", "annotations", "memory", "event_csvs"),
}
_CONFLICTS = (
    ("load", {"delay", "duration", "capture_range"}, "a server is captured for as long as its load runs"),
    ("load", {"metrics"}, "ncu cannot measure a server. Give it a script that makes the same calls."),
    ("launcher", {"load", "builtin"}, "only a `command` that ends by itself, or after a `duration`, can be launched"),
    ("launcher", {"metrics"}, "ncu would hold one rank up while its peers wait. Measure a run of a single rank."),
    ("duration", {"unprofiled"}, "a workload that is stopped after a fixed time has no time of its own"),
    ("capture_range", {"delay"}, "both say when the capture starts"),
)


class Slurm(Section):
    partition: str | None = None
    gpu_model: str | None = None
    """The GPU type in `--gpus=TYPE:N`."""
    constraint: str | None = None
    account: str | None = None
    time_limit: Minutes | None = None
    """Minutes, `2h` or `01:30:00`. The default follows from the workload's timeout."""
    exclusive: bool = False
    """Ask for a whole node for each capture."""
    export_partition: str | None = None
    """Where exports run, if `partition` refuses jobs without a GPU."""
    nodes: PositiveInt = 1
    """How many nodes a workload with a `launcher` gets."""
    tasks: PositiveInt | None = None
    """How many tasks a capture gets in all. By default, as many as its mpirun or srun starts."""

    @field_validator("gpu_model")
    @classmethod
    def _check_gpu_model(cls, model: str | None) -> str | None:
        if model and not re.fullmatch(r"[A-Za-z0-9_.]+", model):
            raise ValueError(
                f"Snakemake's SLURM plugin rejects '{model}': it allows letters, digits, '_' and '.'. "
                "Select this GPU by `partition` or `constraint`, and name it in `expect_gpu`."
            )
        return model


class Device(Section):
    name: Name
    gpu: Annotated[OneOrMore[str], WithJsonSchema({"type": ["integer", "string", "array"]})] = []
    """Index or UUID, or several. Ignored under a scheduler, which chooses."""
    expect_gpu: str | None = None
    """Part of the GPU's name. A capture on any other GPU fails."""
    setup: Texts = []
    """Shell lines run before nsys, such as `module load cuda`."""
    slurm: Slurm | None = None
    ncu_flags: Arguments = []
    """More flags for Nsight Compute on this device, such as `--clock-control none`."""
    resources: dict[str, Scalar] = {}
    """Further Snakemake resources for this device's jobs, such as `mem_mb` or a queue name."""

    @field_validator("resources")
    @classmethod
    def _check_resources(cls, resources: dict[str, str]) -> dict[str, str]:
        for name in resources:
            if name in ("mem", "disk"):
                raise ValueError(f"give `{name}` in megabytes, as `{name}_mb`")
            if name == "host" or not name.isidentifier():
                raise ValueError(f"'{name}' cannot name a resource. Choose another, of letters, digits and '_'.")
        return resources

    @field_validator("gpu")
    @classmethod
    def _check_gpus(cls, gpus: list[str]) -> list[str]:
        gpus = [part.strip() for gpu in gpus for part in gpu.split(",")]
        for gpu in gpus:
            if not re.fullmatch(r"\d+|(GPU|MIG)-[\w/-]+", gpu):
                raise ValueError(
                    f"'{gpu}' is not a GPU index or UUID; see `nvidia-smi -L`. A model goes in `expect_gpu`."
                )
        return gpus


class Metrics(Section):
    scope: ScopeName | None = None
    """Push/pop ranges of the default domain, by their recorded names."""
    kernel: Pattern | None = None
    """Measure only kernels in whose full name this is found. It implies `replay: kernel`."""
    replay: Literal["range", "app-range", "kernel"] = "range"
    """If it is left out, a range that `range` rejects is measured with `app-range`."""
    names: Texts = [
        "gpu__time_duration.sum",
        "sm__throughput.avg.pct_of_peak_sustained_elapsed",
        "gpu__dram_throughput.avg.pct_of_peak_sustained_elapsed",
        "dram__bytes_read.sum",
        "dram__bytes_write.sum",
    ]
    """If they are left out, the nearest ones that the GPU has."""
    launch_count: PositiveInt = 10
    """The most ranges or kernels to measure."""
    timeout: PositiveFloat = 600
    """Seconds."""

    @model_validator(mode="before")
    @classmethod
    def _replay_kernels(cls, data: Any) -> Any:
        return {"replay": "kernel"} | data if isinstance(data, dict) and data.get("kernel") else data

    @model_validator(mode="after")
    def _check_subject(self) -> Self:
        if not (self.scope or self.kernel):
            raise ValueError("give a `scope`, a `kernel` or both")
        if self.kernel and self.replay != "kernel":
            raise ValueError("`kernel` needs `replay: kernel`: the other modes measure a whole range")
        return self


class Ready(Section):
    """How to tell that a server is ready. Give one of `log`, `url` and `command`."""

    log: str | None = None
    """Text that it prints."""
    url: str | None = None
    """An HTTP address that answers with success."""
    command: Arguments = []
    """A command that exits with 0."""
    timeout: PositiveFloat | None = None
    """Seconds to wait; the workload's `timeout` by default."""

    @model_validator(mode="after")
    def _check_one_sign(self) -> Self:
        if sum(map(bool, (self.log, self.url, self.command))) != 1:
            raise ValueError("give exactly one of `log`, `url` and `command`")
        if self.url and not re.match(r"https?://[^/\s]", self.url):
            raise ValueError("`url` must start with http:// or https://, as in http://localhost:8000/health")
        return self


class Steps(Section):
    """What the PyTorch profiler records."""

    skip: PositiveInt = 5
    """Steps of warm-up. If it is left out, a program with fewer steps is captured again with less."""
    record: PositiveInt = 10
    of: Literal["optimizer", "model", "program"] | None = None
    """A step ends with the optimiser's, or else at the model's next call. `program` records all, with no steps."""
    stop: bool = False
    """End the program after the last recorded step."""


class Workload(Section):
    name: Name
    command: Arguments = []
    """The program and its arguments. No shell reads them."""
    trace: Texts = []
    """An existing capture instead of a command: a report, a SQLite export, CSV files, or a PyTorch trace."""
    profiler: Literal["nsys", "torch"] = "nsys"
    """`torch` records some steps with the PyTorch profiler, and needs no nsys."""
    steps: Steps = Field(default_factory=Steps)
    launcher: Arguments = []
    """What starts the command's ranks, such as `[mpirun, -np, 4]`. Each rank gets a report of its own."""
    ranks: Annotated[bool | int, BeforeValidator(_ranks), WithJsonSchema({"type": ["boolean", "integer"]})] = False
    """With `trace`: true if it is a report for each rank. With `launcher`: their number, if that does not say."""
    trace_ranks: Annotated[
        OneOrMore[NonNegativeInt], BeforeValidator(_listed_ranks), WithJsonSchema({"type": ["integer", "array"]})
    ] = []
    """The ranks to trace; all by default."""
    builtin: str | None = None
    """One of gpuledger's own targets instead of a command."""
    sources: Texts = []
    """Files, folders or globs. If given, an edit to any other file of the project does not capture again."""
    parameters: Parameters = {}
    """Names to values. Each combination is a variant, in whose commands and `env` the value replaces `{name}`."""
    items: Scalar | None = None
    """The work done in one iteration, for throughput: a number, or a product such as `{batch} * 128`."""
    build: Arguments = []
    """A command to run in `workdir` before the captures, in the working tree and in each revision."""
    shared: Texts = []
    """Files and folders that a revision takes from the working tree, and may write to."""
    publish_command: bool = False
    """Publish its commands whole. By default, only the values that are known to be harmless."""
    env: dict[str, Scalar] = {}
    workdir: str = "."
    timeout: PositiveFloat = 600
    """Seconds for one run."""
    exit_codes: Annotated[
        OneOrMore[Annotated[int, Field(ge=0, le=255)]],
        Field(min_length=1),
        WithJsonSchema({"type": ["integer", "array"]}),
    ] = [0]
    """The exit statuses that count as success. For a server, those of `warmup` and `load`."""
    delay: Annotated[NonNegativeFloat, _SECONDS] = 0
    """Seconds from the workload's start to the capture's."""
    duration: Annotated[PositiveFloat | None, _SECONDS] = None
    """Seconds to capture, after which the workload is stopped."""
    forks: bool = False
    """Trace children that fork and stay the same program. If it is left out, a capture that needs it is made again."""
    linger: Annotated[NonNegativeFloat, _SECONDS] = 5
    """Seconds to wait for quiet processes that the command leaves behind."""
    ready: Ready | None = None
    """Makes the workload a server, and says when it can take requests."""
    warmup: Arguments = []
    """A command to run against the server before the capture."""
    load: Arguments = []
    """The command during which the server is captured."""
    repeats: Annotated[int, Field(ge=1, le=MOST_REPEATS)] = 1
    capture_range: str | None = None
    """`cudaProfilerApi`, or the NVTX range (`name` or `name@domain`) whose first instance is captured."""
    graphs: Literal["graph", "node"] | None = None
    """Trace CUDA graphs as a whole (nsys's default), or by node."""
    gpu_metrics: bool = False
    """Sample SM, tensor core and DRAM activity. That needs permission to read the GPU's counters."""
    annotations: Texts = []
    """Ranges that nsys adds to a Python program: `operators`, `shapes`, `modules`, or a .json file of functions."""
    memory: bool = False
    """Have nsys record device allocations. The PyTorch profiler's further run always does."""
    nsys_flags: Arguments = []
    ncu_flags: Arguments = []
    """More flags for Nsight Compute, for `metrics`."""
    gpus: PositiveInt = 1
    """How many GPUs to ask a scheduler for. With a `launcher`, one for each rank by default."""
    devices: Texts = []
    """The devices to run on; all of them by default."""
    requires: Annotated[
        OneOrMore[Literal["gpu", "two_gpus", "pycuda", "nvcc", "ptx", "nccl", "torch"]],
        WithJsonSchema({"type": ["string", "array"]}),
    ] = []
    """Where one of these is absent, the workload is listed as not run instead of failing."""
    unprofiled: bool = False
    """Also time each run without the profiler."""
    backtraces: bool = False
    """Capture call stacks in a further run. With `profiler: torch` it is the default, and adds shapes and memory."""
    metrics: list[Metrics] = []
    """Scopes to measure with Nsight Compute."""
    scopes: Scopes = Field(default_factory=Scopes)
    thresholds: Thresholds = Field(default_factory=Thresholds)
    categories: Categories = {}
    """Rules that come before the config's own."""
    expect: list[Expectation] = []
    perfetto: bool | None = None
    event_csvs: bool | None = None
    template: str | None = None

    @property
    def commands(self) -> dict[str, list[str]]:
        """By key. Those that are not set are empty."""
        return {key: getattr(self, key) for key in ("command", "launcher", "warmup", "load", "build")}

    @property
    def longest_run(self) -> float:
        """Seconds. For a server, `timeout` holds for each of its start, its warm-up and its load."""
        if self.ready:
            return (self.ready.timeout or self.timeout) + self.timeout * (1 + bool(self.warmup))
        return self.timeout + self.delay + (self.duration or 0)

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        if sum(map(bool, (self.command, self.trace, self.builtin))) != 1:
            raise ValueError(f"workload '{self.name}' needs exactly one of `command`, `trace` and `builtin`")
        analysis_keys = {"name", "trace", "scopes", "thresholds", "expect", "perfetto", "event_csvs", "template"}
        analysis_keys |= {"categories", "items", "ranks"}
        if self.trace and self.profiler != "nsys":
            raise ValueError(
                "`profiler` has no effect on an existing `trace`, whose kind is told by its content. Remove it."
            )
        if self.trace and (useless := self.model_dump(exclude_defaults=True).keys() - analysis_keys):
            raise ValueError(f"`{min(useless)}` has no effect on an existing `trace`. Remove it.")
        for flag in self.nsys_flags:
            if re.match(r"-o|--output(=|$)", flag):
                raise ValueError("`nsys_flags` cannot set the output: gpuledger puts the report under results/.")
        return self

    @model_validator(mode="before")
    @classmethod
    def _add_further_run(cls, data: Any) -> Any:
        return {"backtraces": True} | data if isinstance(data, dict) and data.get("profiler") == "torch" else data

    @field_validator("annotations")
    @classmethod
    def _check_annotations(cls, annotations: list[str]) -> list[str]:
        for word in annotations:
            if word not in _ANNOTATIONS and not word.endswith(".json"):
                raise ValueError(
                    f"'{word}' is none of {', '.join(_ANNOTATIONS)} or a .json file.{did_you_mean(word, _ANNOTATIONS)}"
                )
        if sum(word.endswith(".json") for word in annotations) > 1:
            raise ValueError("nsys takes one .json file of functions. Join them.")
        return annotations

    @model_validator(mode="after")
    def _check_profiler(self) -> Self:
        given = self.model_dump(exclude_defaults=True).keys()
        if self.profiler == "torch" and (clash := given & _OF_NSYS):
            raise ValueError(f"`{min(clash)}` is for nsys, and cannot go with `profiler: torch`")
        if self.profiler != "torch" and "steps" in given:
            raise ValueError("`steps` needs `profiler: torch`. For nsys, use `capture_range`, `delay` or `duration`.")
        if self.steps.stop and self.trace_ranks:
            raise ValueError("`steps: {stop: true}` cannot go with `trace_ranks`: the other ranks would not stop")
        return self

    @model_validator(mode="after")
    def _check_ranks(self) -> Self:
        if self.trace and not isinstance(self.ranks, bool):
            raise ValueError("with `trace`, write `ranks: true`: the reports say how many there are")
        if not (self.trace or self.launcher) and (self.ranks or self.trace_ranks):
            raise ValueError("`ranks` and `trace_ranks` need a `launcher`, such as [mpirun, -np, 4]")
        if cause := why_not_launchable(self.launcher, self.command):
            raise ValueError(cause)
        return self

    @model_validator(mode="after")
    def _check_sweep(self) -> Self:
        check_sweep(self.parameters, self.model_dump(include=FILLED_KEYS), self.items)
        return self

    @model_validator(mode="after")
    def _check_window(self) -> Self:
        given = self.model_dump(exclude_defaults=True).keys()
        if len(self.warmup) == 1 and self.warmup[0].isdigit():
            raise ValueError("`warmup` here is a server's command. To set iterations apart, use `scopes: {warmup: N}`.")
        if given & {"ready", "warmup", "load"} and not (self.ready and self.load and self.command):
            raise ValueError("a server needs all of `command`, `ready` and `load`")
        for key, others, reason in _CONFLICTS:
            if key in given and (clash := given & others):
                raise ValueError(f"`{min(clash)}` cannot go with `{key}`: {reason}")
        return self


class Comparison(Section):
    name: Name
    before: Name | None = None
    after: Name | None = None
    workload: Name | None = None
    """With `against`, in place of `before` and `after`."""
    against: Annotated[Scalar, Field(min_length=1)] | None = None
    """A git revision. The workload there is compared with the workload in the working tree."""
    margin: Annotated[float, Field(ge=0, lt=1)] = DEFAULT_MARGIN
    """The smallest change in time that matters, as a fraction."""
    fail_on: Annotated[
        OneOrMore[Annotated[str, AfterValidator(_check_gate)]], WithJsonSchema({"type": ["string", "array"]})
    ] = []
    """Gates, as for `gpuledger compare --fail-on`."""
    max_repeats: Annotated[int, Field(ge=1, le=MOST_REPEATS)] = MOST_ADDED_RUNS
    """While a gate on time is undecided, runs are added up to this many a side."""

    @model_validator(mode="after")
    def _check_sides(self) -> Self:
        given = {key for key in ("before", "after", "workload", "against") if getattr(self, key)}
        if given not in ({"before", "after"}, {"workload", "against"}):
            raise ValueError(f"comparison '{self.name}' needs `before` and `after`, or else `workload` and `against`")
        if self.before and self.before == self.after:
            raise ValueError(f"comparison '{self.name}' has the same workload on both sides")
        return self


class Config(Section):
    version: Annotated[int, Field(ge=1)] = CONFIG_VERSION
    """The version of this file's format."""
    nsys: str | None = None
    ncu: str | None = None
    devices: list[Device] = Field(default_factory=lambda: [Device(name="local")], min_length=1)
    scopes: Scopes = Field(default_factory=Scopes)
    thresholds: Thresholds = Field(default_factory=Thresholds)
    categories: Categories = {}
    """A category's name, to patterns for the whole of a kernel's name. They come before the built-in rules."""
    peaks: dict[Pattern, Peaks] = {}
    """A pattern for the whole of a GPU's name, to its peak rates. They come before the built-in ones."""
    perfetto: bool = False
    """Also write a timeline for ui.perfetto.dev."""
    event_csvs: bool = False
    """Also write nsys's CSVs with a row for each event, in raw/RUN/csv/. They are slow, and no report needs them."""
    template: str | None = None
    """A Jinja template for report.md."""
    workloads: list[Workload] = []
    comparisons: list[Comparison] = []

    @field_validator("version")
    @classmethod
    def _check_version(cls, version: int) -> int:
        if version > CONFIG_VERSION:
            raise ValueError(f"this gpuledger reads config versions up to {CONFIG_VERSION}. Upgrade gpuledger.")
        return version

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        workloads, devices = [w.name for w in self.workloads], [d.name for d in self.devices]
        _check_unique("workload", workloads, reserved=("comparisons", "raw", "readme.md", "validation.md"))
        _check_unique("device", devices, reserved=(IMPORTED, SYNTHETIC, "raw"))
        _check_unique("comparison", [comparison.name for comparison in self.comparisons], reserved=("raw",))
        for workload in self.workloads:
            _check_known(f"workload '{workload.name}'", "device", workload.devices, devices)
        for comparison in self.comparisons:
            named = filter(None, (comparison.before, comparison.after, comparison.workload))
            _check_known(f"comparison '{comparison.name}'", "workload", named, workloads)
            if comparison.workload and not self.workloads[workloads.index(comparison.workload)].command:
                raise ValueError(f"comparison '{comparison.name}': `against` needs a workload with a `command`")
        return self


def _check_unique(kind: str, names: list[str], reserved: tuple[str, ...]) -> None:
    # Results are committed, and may be checked out where file names ignore case.
    for name, count in Counter(name.lower() for name in names).items():
        if count > 1:
            raise ValueError(f"{count} {kind}s are named '{name}'. Give each its own name.")
        if name in reserved:
            raise ValueError(f"the {kind} name '{name}' is taken by gpuledger's own results. Choose another.")


def _check_known(owner: str, kind: str, names: Iterable[str], known: list[str]) -> None:
    for name in names:
        if name not in known:
            raise ValueError(f"{owner} names the unknown {kind} '{name}'.{did_you_mean(name, known)}")

"""Builds a trace the way a program would make one: a host that works, launches and waits, and a GPU that queues.

trace = Timeline()
with trace.range("preprocessing"):
    trace.kernel("scale", lasts=ms(10))
    trace.sync()
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gpuledger.synthetic.schema import COPY_KINDS, MEMORY_KINDS, write_sqlite

Row = dict[str, Any]
PUSH_POP, START_END, MARK, DOMAIN = 59, 60, 34, 75
LAUNCH_NS = 5_000


def us(count: float) -> int:
    return round(count * 1_000)


def ms(count: float) -> int:
    return round(count * 1_000_000)


def _function_name(signature: str) -> str:
    """`void at::scale<float>(float *)` gives `scale`."""
    return re.split(r"::| ", re.split(r"[<(]", signature)[0].strip())[-1] or signature


class Timeline:
    """Methods return the row that they add, so that a test can damage it."""

    def __init__(self, gpu: str = "Synthetic GPU", **facts: int) -> None:
        """`facts` are further columns of TARGET_INFO_GPU, such as `smCount`."""
        self.facts = facts
        self.tables: defaultdict[str, list[Row]] = defaultdict(list)
        self.gpu, self.host, self.pid, self.tid = gpu, 1, 100, 100
        self.now = us(1)  # the current thread's clock
        self.strings: dict[str, int] = {}
        self._correlations: defaultdict[int, int] = defaultdict(int)
        self._stream_free: defaultdict[tuple[int, int, int], int] = defaultdict(int)
        self._domains: dict[tuple[int, str], int] = {}

    @property
    def _process(self) -> int:
        # Real thread ids carry a machine number above the pid, which puts them beyond a float's reach.
        return self.host << 56 | self.pid << 24

    def string(self, text: str) -> int:
        return self.strings.setdefault(text, len(self.strings) + 1)

    def _add(self, table: str, **row: Any) -> Row:
        self.tables[table].append(row)
        return row

    @contextmanager
    def thread(
        self, tid: int, pid: int | None = None, at: int | None = None, host: int | None = None
    ) -> Iterator[None]:
        """Acts as another thread for a while. The first thread's clock stands still meanwhile."""
        saved = self.host, self.pid, self.tid, self.now
        self.host = host or self.host
        self.pid, self.tid, self.now = pid or self.pid, tid, self.now if at is None else at
        yield
        self.host, self.pid, self.tid, self.now = saved

    def work(self, lasts: int) -> None:
        self.now += lasts

    @contextmanager
    def range(self, name: str, domain: str | None = None, registered: bool = False) -> Iterator[Row]:
        row = self.event(name, self.now, None, PUSH_POP, domain, registered)
        self.work(100)
        yield row
        self.work(100)
        row["end"] = self.now
        self.work(100)

    def event(
        self,
        name: str,
        start: int,
        end: int | None,
        kind: int = START_END,
        domain: str | None = None,
        registered: bool = False,
    ) -> Row:
        if domain and (self.pid, domain) not in self._domains:
            self._domains[self.pid, domain] = 1 + sum(pid == self.pid for pid, _ in self._domains)
            self.event(domain, start, None, DOMAIN)["domainId"] = self._domains[self.pid, domain]
        text = {"textId": self.string(name)} if registered else {"text": name}
        domain_id = self._domains[self.pid, domain] if domain else 0
        return self._add(
            "NVTX_EVENTS",
            start=start,
            end=end,
            eventType=kind,
            globalTid=self._process | self.tid,
            domainId=domain_id,
            **text,
        )

    def call(self, name: str, lasts: int = LAUNCH_NS) -> Row:
        self._correlations[self._process] += 1
        self.work(lasts)
        return self._add(
            "CUPTI_ACTIVITY_KIND_RUNTIME",
            start=self.now - lasts,
            end=self.now,
            eventClass=0,
            globalTid=self._process | self.tid,
            correlationId=self._correlations[self._process],
            nameId=self.string(name),
            returnValue=0,
        )

    def host_event(self, table: str, name: str, start: int, end: int) -> Row:
        """A row of OSRT_API, PROFILER_OVERHEAD or CUPTI_ACTIVITY_KIND_OVERHEAD."""
        return self._add(table, start=start, end=end, globalTid=self._process | self.tid, nameId=self.string(name))

    def mpi(self, name: str, lasts: int, peer: int | None = None, request: int | None = None) -> Row:
        """An MPI call on the world's communicator. A send or a receive has a `peer`; `Irecv` and `Wait` a `request`."""
        table = "START_WAIT" if name.startswith("MPI_Wait") else "COLLECTIVES" if peer is None else "P2P"
        facts = {"commHandle": 1} if table != "START_WAIT" else {}
        facts |= {"tag": 0, "remoteRank": peer} if peer is not None else {}
        self.work(lasts)
        when = {"start": self.now - lasts, "end": self.now, "globalTid": self._process | self.tid}
        return self._add(f"MPI_{table}_EVENTS", **when, textId=self.string(name), **facts, requestHandle=request)

    def mpi_rank(self, rank: int) -> Row:
        return self._add("MPI_RANKS", globalTid=self._process | self.tid, rank=rank)

    def graph_node(self, node: int, original: int | None = None) -> Row:
        """Notes that a node is captured now, or is a copy of `original`."""
        where = {"start": self.now, "end": self.now, "globalTid": self._process | self.tid}
        return self._add("CUDA_GRAPH_NODE_EVENTS", **where, graphNodeId=node, originalGraphNodeId=original)

    def _run(
        self, table: str, launch: Row | None, lasts: int, at: int | None, stream: int, device: int, **details: Any
    ) -> Row:
        queue = self._process, device, stream
        start = max(self.now, self._stream_free[queue]) if at is None else at
        self._stream_free[queue] = max(self._stream_free[queue], start + lasts)
        where = {"deviceId": device, "contextId": 1, "streamId": stream, "globalPid": self._process}
        correlation = launch["correlationId"] if launch else None
        return self._add(
            f"CUPTI_ACTIVITY_KIND_{table}",
            start=start,
            end=start + lasts,
            correlationId=correlation,
            **where,
            **details,
        )

    def kernel(
        self,
        name: str,
        lasts: int = 10_000,
        at: int | None = None,
        stream: int = 7,
        device: int = 0,
        launch: Row | None = None,
        grid: tuple[int, int, int] = (1, 1, 1),
        block: tuple[int, int, int] = (128, 1, 1),
    ) -> Row:
        shape = {
            f"{part}{axis}": side
            for part, sides in (("grid", grid), ("block", block))
            for axis, side in zip("XYZ", sides, strict=True)
        }
        details = {"demangledName": self.string(name), "shortName": self.string(_function_name(name))}
        details |= {"registersPerThread": 32, "staticSharedMemory": 0, "dynamicSharedMemory": 0}
        return self._run(
            "KERNEL", launch or self.call("cudaLaunchKernel_v7000"), lasts, at, stream, device, **shape, **details
        )

    def copy(
        self,
        direction: str,
        size: int,
        lasts: int = 10_000,
        host: str = "pinned",
        at: int | None = None,
        stream: int = 7,
        device: int = 0,
    ) -> Row:
        """A copy from or to pageable memory blocks the host. A unified-memory migration has no call."""
        launch = None if direction.startswith("Unified") else self.call("cudaMemcpyAsync_v3020")
        source, target = (MEMORY_KINDS[host if side == "H" else "device"][0] for side in (direction[-4], direction[-1]))
        details = {"bytes": size, "copyKind": COPY_KINDS[direction][0], "srcKind": source, "dstKind": target}
        row = self._run("MEMCPY", launch, lasts, at, stream, device, **details)
        if launch and host == "pageable":
            launch["end"] = self.now = max(self.now, row["end"] + us(1))
        return row

    def memset(self, size: int, lasts: int = 2_000, at: int | None = None, stream: int = 7) -> Row:
        launch = self.call("cudaMemsetAsync_v3020")
        return self._run("MEMSET", launch, lasts, at, stream, 0, bytes=size, value=0, memKind=MEMORY_KINDS["device"][0])

    def graph(self, lasts: int, at: int | None = None, stream: int = 7) -> Row:
        return self._run(
            "GRAPH_TRACE", self.call("cudaGraphLaunch_v10000"), lasts, at, stream, 0, graphId=1, graphExecId=1
        )

    def sync(self, overrun: int = 2_000) -> Row:
        """Waits for all of the process's streams, and `overrun` longer."""
        finish = max(
            (free for (process, _, _), free in self._stream_free.items() if process == self._process), default=0
        )
        return self.call("cudaDeviceSynchronize_v3020", max(finish - self.now, 0) + overrun)

    def save(self, path: Path) -> Path:
        used = [row for table, rows in self.tables.items() if table.startswith(("CUPTI", "NVTX")) for row in rows]
        devices = sorted({row["deviceId"] for row in used if isinstance(row.get("deviceId"), int)})
        threads = sorted({row["globalTid"] for row in used if isinstance(row.get("globalTid"), int)})
        derived: dict[str, list[Row]] = {
            "META_DATA_CAPTURE": [{"name": "CAPTURE_EVENT_TYPE", "value": kind} for kind in ("Cuda", "NvtxEvents")],
            "TARGET_INFO_GPU": [{"id": device, "name": self.gpu} | self.facts for device in devices],
            "ThreadNames": [{"nameId": self.string("main"), "priority": 20, "globalTid": thread} for thread in threads],
            "StringIds": [{"id": number, "value": text} for text, number in self.strings.items()],
        }
        write_sqlite(path, derived | self.tables)
        return path

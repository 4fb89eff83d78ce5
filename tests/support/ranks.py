"""SYNTHETIC jobs of several ranks, and a way to cut any trace into a report for each process."""

import json
import random
import shutil
import sqlite3
from contextlib import ExitStack, closing, contextmanager

from gpuledger.synthetic.timeline import Timeline, ms, us

EPOCH = 1_780_000_000 * 10**9
KERNELS = {"AllReduce": "AllReduce_Sum_f32_RING_LL", "AllGather": "AllGather_RING_LL", "Broadcast": "Broadcast_RING_LL"}
COMMUNICATOR, SIZE = "NCCL communicator ID", "Message size [bytes]"


class Job:
    """All ranks in one Timeline: rank N is process 100 + N, on GPU N. Each has a clock of its own in `now`."""

    def __init__(self, size, payloads=False):
        self.trace, self.size, self.payloads = Timeline(), size, payloads
        self.now, self.random = [ms(1)] * size, random.Random(size)
        self.waits = [0] * size  # by construction

    @contextmanager
    def on(self, rank):
        with self.trace.thread(100 + rank, pid=100 + rank, at=self.now[rank]):
            yield self.trace
            self.now[rank] = self.trace.now

    @contextmanager
    def range(self, name):
        rows = []
        for rank in range(self.size):
            with self.on(rank) as trace:
                rows.append(trace.event(name, trace.now, None, 59))
                trace.work(100)
        yield
        for rank, row in enumerate(rows):
            row["end"] = self.now[rank] = self.now[rank] + 100
            self.now[rank] += 100

    def compute(self, lasts, name="gemm", jitter=0, stream=7):
        """`lasts` is a time, or a function of the rank. The host waits, unless that is on another stream."""
        for rank in range(self.size):
            with self.on(rank) as trace:
                time = (lasts(rank) if callable(lasts) else lasts) + self.random.randrange(jitter + 1)
                row = trace.kernel(name, time, device=rank, stream=stream)
                trace.now = row["end"] if stream == 7 else trace.now

    def host(self, lasts):
        self.now = [now + lasts(rank) for rank, now in enumerate(self.now)]

    def nccl(self, trace, call, **payload):
        stack = ExitStack()
        if self.payloads:
            row = stack.enter_context(trace.range(f"nccl{call}", "NCCL", registered=True))
            row["jsonText"] = json.dumps(payload) if payload else None
        return stack

    def join(self, ranks=None):
        ranks = ranks or range(self.size)
        for place, rank in enumerate(ranks):
            with self.on(rank) as trace:
                facts = {COMMUNICATOR: _id(ranks), "No. of ranks": len(ranks), "Rank": place}
                with self.nccl(trace, "CommInitRank", **facts):
                    trace.work(us(10))

    def collective(self, ranks=None, lasts=ms(1), kind="AllReduce", size=10**6, stream=20, skew=us(10)):  # noqa: B008
        ranks, rows = ranks or range(self.size), {}
        for rank in ranks:
            with self.on(rank) as trace, self.nccl(trace, kind, **{COMMUNICATOR: _id(ranks), SIZE: size}):
                rows[rank] = trace.kernel(f"ncclDevKernel_{KERNELS[kind]}", 1, trace.now + us(6), stream, rank)
        self._finish(rows, lasts, skew)

    def send(self, sender, receiver, lasts=us(200)):  # noqa: B008
        rows = {}
        for rank, call, peer in ((sender, "Send", receiver), (receiver, "Recv", sender)):
            with self.on(rank) as trace:
                self.nccl(trace, "GroupStart").close()
                self.nccl(trace, call, **{COMMUNICATOR: _id(range(self.size)), SIZE: 4000, "Peer rank": peer}).close()
                with self.nccl(trace, "GroupEnd"):
                    rows[rank] = trace.kernel("ncclDevKernel_SendRecv", 1, trace.now + us(6), 21, rank)
        self._finish(rows, lasts, us(10))

    def _finish(self, rows, lasts, skew):
        last = max(row["start"] for row in rows.values())
        for rank, row in rows.items():
            row["end"] = self.now[rank] = last + lasts + self.random.randrange(skew + 1)
            self.waits[rank] += last - row["start"]


def _id(ranks):
    return (1 << 63) + hash(tuple(ranks)) % (1 << 40)


def data_parallel(size=4, steps=12, late=None, payloads=False, jitter=us(900)):  # noqa: B008
    """`late` spends 20 ms longer in `load`."""
    job = Job(size, payloads)
    job.join()
    for _ in range(steps):
        with job.range("step"):
            with job.range("load"):
                job.host(lambda rank: ms(20) * (rank == late) + us(50))
            with job.range("forward"):
                job.compute(ms(10), jitter=jitter)
            with job.range("exchange"):
                job.collective()
    return job


def split(
    whole, folder, began=lambda rank: 0, clock_error=lambda rank: 0, said=lambda rank: {}, drift=0, name="rank{}"
):
    """A file for each process that uses a GPU, all with pid 7 and device 0.

    Each one's own clock starts `began` earlier, and its host's date is `clock_error` ahead. `said` is its environment.
    """
    folder.mkdir(exist_ok=True)
    whole = whole.trace.save(folder.with_suffix(".sqlite")) if isinstance(whole, Job) else whole
    with closing(sqlite3.connect(f"{whole.as_uri()}?immutable=1", uri=True)) as database:
        query = "SELECT DISTINCT globalPid >> 24 & 0xffffff FROM CUPTI_ACTIVITY_KIND_KERNEL ORDER BY 1"
        pids = [pid for (pid,) in database.execute(query)]
    files = [shutil.copyfile(whole, folder / f"{name.format(rank)}.sqlite") for rank in range(len(pids))]
    for rank, (pid, file) in enumerate(zip(pids, files, strict=True)):
        with closing(sqlite3.connect(file)) as database, database:
            database.execute("PRAGMA synchronous = OFF")
            _keep_process(database, pid, began(rank), drift * rank)
            for table in ("TARGET_INFO_SESSION_START_TIME", "ANALYSIS_DETAILS", "TARGET_INFO_SYSTEM_ENV"):
                database.execute(f"DROP TABLE IF EXISTS {table}")
            started = EPOCH - began(rank) + clock_error(rank)
            database.execute("CREATE TABLE TARGET_INFO_SESSION_START_TIME AS SELECT ? AS utcEpochNs", [started])
            variables = dict(said(rank))
            facts = {"Hostname": variables.pop("HOSTNAME", f"secret-host-{rank}")}
            facts["DeviceEnvironment"] = ";".join(f"{key}={value}" for key, value in variables.items())
            database.execute("CREATE TABLE TARGET_INFO_SYSTEM_ENV (name, value)")
            database.executemany("INSERT INTO TARGET_INFO_SYSTEM_ENV VALUES (?, ?)", facts.items())
    return files


def _keep_process(database, pid, shift, drift):
    for (table,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
        columns = {name for _, name, *_ in database.execute(f"PRAGMA table_info({table})")}
        for column in columns & {"globalPid", "globalTid"}:
            database.execute(f"DELETE FROM {table} WHERE {column} >> 24 & 0xffffff != {pid}")
        for column in columns & {"globalPid", "globalTid", "endGlobalTid"}:
            database.execute(f"UPDATE {table} SET {column} = {column} - (({pid} - 7) << 24)")
        for column in columns & {"start", "end"}:
            database.execute(
                f'UPDATE {table} SET "{column}" = "{column}" + {shift} + CAST("{column}" * {drift} AS INT)'
            )
        if "deviceId" in columns:
            database.execute(f"UPDATE {table} SET deviceId = 0")


def keep_only(file, since=0, until=1 << 62):
    """As a capture that began, or ended, in mid-step."""
    with closing(sqlite3.connect(file)) as database, database:
        for (table,) in database.execute("SELECT name FROM sqlite_master WHERE sql LIKE '%\"end\"%'").fetchall():
            database.execute(f'DELETE FROM {table} WHERE start < {since} OR "end" > {until}')

"""Writes a Timeline as `nsys stats --format csv:mem=B` would. test_stages.py holds it to the real thing."""

import csv
from collections import defaultdict

from gpuledger.synthetic.schema import COPY_KINDS, MEMORY_KINDS

GPU_HEADER = (
    "Start (ns),Duration (ns),CorrId,GrdX,GrdY,GrdZ,BlkX,BlkY,BlkZ,Reg/Trd,StcSMem (B),DymSMem (B),Bytes (B),"
    "Throughput (MB/s),SrcMemKd,DstMemKd,Device,Ctx,GreenCtx,Strm,Name"
)
API_HEADER = "Start (ns),Duration (ns),Name,Result,CorrID,Pid,Tid,T-Pri,Thread Name"
NVTX_HEADER = (
    "Start (ns),End (ns),Duration (ns),DurChild (ns),DurNonChild (ns),Name,PID,TID,Lvl,NumChild,RangeId,ParentId,"
    "RangeStack,NameTree"
)
KERNEL_SUM_HEADER = "Time (%),Total Time (ns),Instances,Avg (ns),Med (ns),Min (ns),Max (ns),StdDev (ns),Name"
SHAPE = ("gridX", "gridY", "gridZ", "blockX", "blockY", "blockZ", "registersPerThread")


def write_csv_reports(trace, folder):
    folder.mkdir(parents=True, exist_ok=True)
    for name, header, rows in (
        ("cuda_gpu_trace", GPU_HEADER, sorted(gpu_rows(trace), key=lambda row: row[0])),
        ("cuda_api_trace", API_HEADER, api_rows(trace)),
        ("nvtx_pushpop_trace", NVTX_HEADER, nvtx_rows(trace)),
        ("cuda_gpu_kern_sum", KERNEL_SUM_HEADER, kernel_sum_rows(trace)),
    ):
        with (folder / f"{name}.csv").open("w", newline="") as file:
            if rows := list(rows):
                csv.writer(file, lineterminator="\n").writerows([header.split(","), *rows])
    return folder


def text_of(trace, string_id):
    return list(trace.strings)[string_id - 1]


def pid_and_tid(row):
    return row["globalTid"] >> 24 & 0xFFFFFF, row["globalTid"] & 0xFFFFFF


def gpu_rows(trace):
    def row(op, shape, moved, name):
        device = f"{trace.gpu} ({op['deviceId']})"
        return [
            op["start"],
            op["end"] - op["start"],
            op["correlationId"],
            *shape,
            *moved,
            device,
            1,
            "",
            op["streamId"],
            name,
        ]

    def memory(code):
        return dict(MEMORY_KINDS.values())[code]

    for op in trace.tables["CUPTI_ACTIVITY_KIND_KERNEL"]:
        yield row(op, [*(op[name] for name in SHAPE), 0, 0], [""] * 4, text_of(trace, op["demangledName"]))
    for op in trace.tables["CUPTI_ACTIVITY_KIND_MEMCPY"]:
        name = f"[CUDA memcpy {dict(COPY_KINDS.values())[op['copyKind']]}]"
        yield row(op, [""] * 9, [op["bytes"], "1.500", memory(op["srcKind"]), memory(op["dstKind"])], name)
    for op in trace.tables["CUPTI_ACTIVITY_KIND_MEMSET"]:
        yield row(op, [""] * 9, [op["bytes"], "1.500", memory(op["memKind"]), ""], "[CUDA memset]")


def api_rows(trace):
    for call in trace.tables["CUPTI_ACTIVITY_KIND_RUNTIME"]:
        name = text_of(trace, call["nameId"]).partition("_v")[0]
        yield [
            call["start"],
            call["end"] - call["start"],
            name,
            0,
            call["correlationId"],
            *pid_and_tid(call),
            20,
            "main",
        ]


def nvtx_rows(trace):
    for number, event in enumerate(trace.tables["NVTX_EVENTS"]):
        if event["eventType"] == 59:
            name, length = f":{event['text']}", event["end"] - event["start"]
            yield [
                event["start"],
                event["end"],
                length,
                0,
                length,
                name,
                *pid_and_tid(event),
                0,
                0,
                number,
                "",
                "",
                name,
            ]


def kernel_sum_rows(trace):
    times = defaultdict(list)
    for op in trace.tables["CUPTI_ACTIVITY_KIND_KERNEL"]:
        times[text_of(trace, op["demangledName"])].append(op["end"] - op["start"])
    for name, own in times.items():
        median = (sorted(own)[(len(own) - 1) // 2] + sorted(own)[len(own) // 2]) / 2
        yield [
            "50.0",
            sum(own),
            len(own),
            f"{sum(own) / len(own):.1f}",
            f"{median:.1f}",
            min(own),
            max(own),
            "0.0",
            name,
        ]

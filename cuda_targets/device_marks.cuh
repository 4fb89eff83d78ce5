// Lets a kernel that is launched from the device mark its own start and end, which nsys does not record.
// device_marks.py owns the memory and passes the marks on to the trace.
//
//   __global__ void child(gpuledger::Marks *marks) { gpuledger::ChildMark mark(marks, 0); ... }
//   __global__ void parent(gpuledger::Marks *marks) { gpuledger::mark_parent(marks); child<<<...>>>(marks); }
#pragma once

namespace gpuledger {

// device_marks.py reads these as rows of two 64-bit integers.
struct Span {
    unsigned long long start, end;
};
struct Marks {
    unsigned long long parent_start, slot_count;
    // `slot_count` Spans follow.
};

__device__ inline unsigned long long global_time_ns() {
    unsigned long long time;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
    return time;
}

__device__ inline bool leads_block() { return threadIdx.x == 0 && threadIdx.y == 0 && threadIdx.z == 0; }

// Call it first in the parent. Children are placed on the timeline relative to this moment.
__device__ inline void mark_parent(Marks *marks) {
    if (leads_block()) atomicMin(&marks->parent_start, global_time_ns());
}

// Declare one first in the child, with a slot for each child launch. The span runs from the first block's start to
// the last block's end, as each block's first thread sees them.
class ChildMark {
  public:
    __device__ ChildMark(Marks *marks, unsigned slot)
        : span_(leads_block() && slot < marks->slot_count ? reinterpret_cast<Span *>(marks + 1) + slot : nullptr) {
        if (span_) atomicMin(&span_->start, global_time_ns());
    }
    __device__ ~ChildMark() {
        if (span_) atomicMax(&span_->end, global_time_ns());
    }
    ChildMark(const ChildMark &) = delete;
    ChildMark &operator=(const ChildMark &) = delete;

  private:
    Span *span_;
};

}  // namespace gpuledger

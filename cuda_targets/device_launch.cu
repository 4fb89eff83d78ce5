#include "device_marks.cuh"
#include "spin.cuh"

__global__ void child(gpuledger::Marks *marks, unsigned slot, unsigned long long nanoseconds) {
    gpuledger::ChildMark mark(marks, slot);
    spin_for(nanoseconds);
}

extern "C" __global__ void parent(gpuledger::Marks *marks, unsigned children, unsigned long long nanoseconds) {
    gpuledger::mark_parent(marks);
    for (unsigned slot = 0; slot < children; ++slot) child<<<1, 32>>>(marks, slot, nanoseconds);
}

// Kernels of known length: they watch the GPU's nanosecond clock, so clock speed does not matter.
#pragma once

__device__ inline unsigned long long now_ns() {
    unsigned long long time;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
    return time;
}

__device__ inline void spin_for(unsigned long long nanoseconds) {
    const unsigned long long start = now_ns();
    while (now_ns() - start < nanoseconds) {
    }
}

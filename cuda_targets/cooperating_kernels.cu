#include "spin.cuh"

// Two of these take turns raising a shared counter, so neither finishes unless both run at once.
// One deadline bounds all of a kernel's waits: alone, it gives up and says so, and can never hang the GPU.
extern "C" __global__ void take_turns(unsigned *counter, unsigned *gave_up, unsigned parity, unsigned rounds,
                                      unsigned long long patience_ns) {
    const unsigned long long start = now_ns();
    for (unsigned round = 0; round < rounds; ++round) {
        while (atomicAdd(counter, 0) != 2 * round + parity) {
            if (now_ns() - start > patience_ns) {
                atomicExch(gave_up, 1);
                return;
            }
        }
        atomicAdd(counter, 1);
    }
}

#include "spin.cuh"

extern "C" __global__ void spin(unsigned long long nanoseconds) { spin_for(nanoseconds); }

requires: [gpu, pycuda, nvcc, ptx]
scopes: {iteration: iteration, warmup: 1}
expect:
  # Depending on its version, nsys records the five parents or, in a program that launches from the device, no kernel.
  - {iterations: 5, kernel_count: {max: 5}, transfer_count: 0}
  - {scope: iteration.solve, instances: 5, device_launched_count: 10, host_ns: {min: 49ms}}

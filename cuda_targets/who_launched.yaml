requires: [gpu, pycuda, nvcc]
backtraces: true
scopes: {iteration: iteration, warmup: 1}
expect:
  - {status: gpu, iterations: 5, kernel_count: 20, transfer_count: 0}
  - {scope: iteration.encode, kernels: {elementwise_128x1: 15}}
  - {scope: iteration.decode, kernels: {elementwise_128x1: 5}}

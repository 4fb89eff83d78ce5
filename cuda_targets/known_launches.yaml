requires: [gpu, pycuda, nvcc]
scopes: {iteration: iteration, warmup: 1}
expect:
  - {status: gpu, iterations: 5, kernel_count: 31, transfer_count: 0, kernels: {resize: 25, standardize: 6}}
  - {scope: iteration, kernel_count: 30, stream_count: 1}
  - {scope: iteration.preprocessing, kernels: {resize: 15, standardize: 5}}
  - {scope: iteration.preprocessing.resize, instances: 5, kernel_count: 15, cumulative_kernel_ns: {min: 1}}
  - {scope: iteration.postprocessing.resize, instances: 5, kernel_count: 10, cumulative_kernel_ns: {min: 1}}

# No program runs: gpuledger generates this trace, and labels it synthetic wherever it shows.
scopes: {iteration: iteration, warmup: 1}
expect:
  - {status: gpu, iterations: 12, kernel_count: 48}
  - {scope: iteration.inference, cumulative_kernel_ns: 96ms, projected_ns: {max: 49ms}}
  - {scope: iteration.postprocessing.read boxes, transfer_count: 1200, transfer_bytes: 19200}

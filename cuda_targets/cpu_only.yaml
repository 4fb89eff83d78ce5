scopes: {iteration: iteration, warmup: 1}
expect:
  - {status: cpu_only, iterations: 5, kernel_count: 0, transfer_count: 0}
  - {scope: iteration.preprocessing.resize, instances: 5, host_ns: {min: 20ms}}
  - {scope: iteration.postprocessing.resize, instances: 5, host_ns: {min: 10ms}}

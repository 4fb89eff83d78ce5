# What `gpuledger validate` runs: every CUDA target, with call stacks and metrics too.
version: 1

workloads:
  - {name: cpu_only, builtin: cpu_only}
  - name: known_launches
    builtin: known_launches
    metrics: [{scope: preprocessing.resize, replay: kernel, launch_count: 3}]
  - {name: known_transfers, builtin: known_transfers}
  - {name: overlapping_kernels, builtin: overlapping_kernels}
  - {name: many_copies, builtin: many_copies, repeats: 3}
  - {name: one_copy, builtin: one_copy, repeats: 3}
  - {name: tiny_kernels, builtin: tiny_kernels, repeats: 3}
  - {name: fused_kernel, builtin: fused_kernel, repeats: 3}
  - name: who_launched
    builtin: who_launched
    # Only here, since stacks need CPU sampling, which not every workstation permits.
    expect: [{stack_frames: {elementwise_128x1: PyEval}}]
  - {name: device_launch, builtin: device_launch}
  - name: cooperating_kernels
    builtin: cooperating_kernels
    metrics: [{scope: exchange, replay: app-range, launch_count: 2}]
  - {name: late_rank, builtin: late_rank}

comparisons:
  - {name: batching, before: many_copies, after: one_copy, fail_on: [time, transfer_count, transfer_bytes]}
  - {name: fusion, before: tiny_kernels, after: fused_kernel, fail_on: [time, kernel_count]}

# yaml-language-server: $schema=../docs/schemas/config.schema.json
# README.md in this folder explains every key. Paths start at the folder that you run Snakemake in.
version: 1

devices:
  - {name: local, gpu: 0}

workloads:
  # Yours would look like this:
  # - {name: detect, command: [python, detect.py], scopes: {iteration: frame, warmup: 1}}

  # These two need no GPU.
  - {name: cpu_only, builtin: cpu_only}
  - {name: example, builtin: synthetic_example}

  # Each of these is cuda_targets/NAME.py, and is checked against cuda_targets/NAME.yaml.
  - {name: known_launches, builtin: known_launches}
  - {name: known_transfers, builtin: known_transfers}
  - {name: overlapping_kernels, builtin: overlapping_kernels}
  - {name: many_copies, builtin: many_copies, repeats: 3, unprofiled: true}
  - {name: one_copy, builtin: one_copy, repeats: 3, unprofiled: true}
  - {name: tiny_kernels, builtin: tiny_kernels, repeats: 3, unprofiled: true}
  - {name: fused_kernel, builtin: fused_kernel, repeats: 3, unprofiled: true}
  - {name: who_launched, builtin: who_launched}
  - {name: device_launch, builtin: device_launch}
  - {name: late_rank, builtin: late_rank} # needs a device with two GPUs, such as `gpu: [0, 1]`
  - name: cooperating_kernels
    builtin: cooperating_kernels
    # Needs ncu, and permission to read GPU counters:
    # metrics: [{scope: exchange, replay: app-range}]

comparisons:
  - {name: batching, before: many_copies, after: one_copy}
  - {name: fusion, before: tiny_kernels, after: fused_kernel}

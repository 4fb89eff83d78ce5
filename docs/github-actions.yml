# Gates a pull request on a comparison with its base. Save it as .github/workflows/gpu-performance.yml.
# The runner needs a GPU, nsys and gpuledger. Let only pull requests that you trust run on it.
#
# Its config, gpuledger.yaml, runs one command in both checkouts, in alternation:
#
#   scopes: {iteration: iteration, warmup: 1}
#   workloads:
#     - {name: base, command: [python, detect.py], workdir: base, repeats: 5}
#     - {name: head, command: [python, detect.py], workdir: head, repeats: 5}
name: GPU performance
on: pull_request
permissions:
  contents: read
concurrency: gpu-runner

jobs:
  compare:
    runs-on: [self-hosted, linux]
    steps:
      - uses: actions/checkout@v4
        with:
          ref: ${{ github.event.pull_request.base.sha }}
          path: base
      - uses: actions/checkout@v4
        with:
          path: head
      - name: Capture both sides
        run: |
          rm -rf results comparison
          gpuledger run --configfile head/gpuledger.yaml
      - name: Compare
        run: gpuledger compare --before results/base/local --after results/head/local --out comparison --fail-on time+5% --fail-on transfer_count
      - name: Show the comparison
        if: ${{ !cancelled() }}
        run: cat comparison/comparison.md >> "$GITHUB_STEP_SUMMARY"

# Gates a pull request on a comparison with its base. Save it as .github/workflows/gpu-performance.yml.
# The runner needs a GPU, nsys, gpuledger and Git LFS. Let only pull requests that you trust run on it.
#
# The repository's config/config.yaml:
#
#   scopes: {iteration: iteration, warmup: 1}
#   workloads:
#     - {name: detect, command: [python, detect.py], repeats: 5}
#   comparisons:
#     - {name: pr, workload: detect, against: main, fail_on: [time+5%, whole_time+10%, transfer_count]}
name: GPU performance
on: pull_request
permissions:
  contents: read
# A push cancels only its own pull request's older run. On one machine, gpuledger's captures wait for each other.
concurrency:
  group: ${{ github.workflow }}-${{ github.event.pull_request.number }}
  cancel-in-progress: true

jobs:
  compare:
    runs-on: [self-hosted, linux]
    steps:
      # This is the pull request merged into its base, so the first parent is that base.
      - uses: actions/checkout@v4
        with:
          fetch-depth: 2
          # Both sides need the same data. gpuledger fetches the base's large files and submodules by itself.
          lfs: true
          submodules: recursive
      - name: Capture both sides, and compare
        run: gpuledger run --against HEAD^1
      - name: Show the comparison
        if: ${{ !cancelled() }}
        run: cat results/comparisons/pr/local/summary.md >> "$GITHUB_STEP_SUMMARY"

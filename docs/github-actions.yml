# Gates a pull request on a comparison with its base, and keeps one comment on it up to date.
# Save it as .github/workflows/gpu-performance.yml, and put your own command after the `--`.
# The runner needs a GPU, nsys, gpuledger and Git LFS. Let only pull requests that you trust run on it.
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
    outputs:
      summary: ${{ steps.show.outputs.summary }}
    steps:
      # This is the pull request merged into its base, so the first parent is that base.
      - uses: actions/checkout@v4
        with:
          fetch-depth: 2
          # Both sides need the same data. gpuledger fetches the base's large files and submodules by itself.
          lfs: true
          submodules: recursive
      # It exits with 1 if a gate fails, and with 3 if the workload does.
      - name: Capture both sides, and compare
        run: >-
          gpuledger profile --against HEAD^1 --out gpu-gate --repeats 5
          --fail-on 'time+10%@*' --fail-on time+5% --fail-on whole_time+10% --fail-on transfer_count
          -- python train.py
      - name: Show the comparison
        id: show
        if: ${{ !cancelled() }}
        run: |
          cat gpu-gate/results/comparisons/*/local/summary.md > gpu-gate.md ||
            echo "**No comparison was made.** The job's log says why." > gpu-gate.md
          cat gpu-gate.md >> "$GITHUB_STEP_SUMMARY"
          echo "summary=$(base64 --wrap=0 gpu-gate.md)" >> "$GITHUB_OUTPUT"

  # A job of its own, so that the pull request's code never meets a token that can write. A fork's run gets none.
  comment:
    needs: compare
    if: ${{ !cancelled() && github.event.pull_request.head.repo.full_name == github.repository }}
    runs-on: ubuntu-latest
    permissions:
      pull-requests: write
    steps:
      - uses: actions/github-script@v7
        env:
          SUMMARY: ${{ needs.compare.outputs.summary }}
        with:
          script: |
            const mark = `<!-- gpuledger: ${context.workflow} -->`;
            const summary = Buffer.from(process.env.SUMMARY, "base64").toString() || "**No comparison was made.**";
            const body = `${mark}\n${summary}\n\nFor commit ${context.payload.pull_request.head.sha}.`;
            const thread = { ...context.repo, issue_number: context.issue.number };
            const comments = await github.paginate(github.rest.issues.listComments, thread);
            const ours = comments.find((one) => one.user?.type === "Bot" && one.body.startsWith(mark));
            if (ours) await github.rest.issues.updateComment({ ...context.repo, comment_id: ours.id, body });
            else await github.rest.issues.createComment({ ...thread, body });

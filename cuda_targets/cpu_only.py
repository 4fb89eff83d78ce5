"""NVTX ranges and no CUDA at all. It must run where PyCUDA cannot even be imported."""

import time

import nvtx


def main() -> None:
    for _ in range(5):
        with nvtx.annotate("iteration"):
            with nvtx.annotate("preprocessing"), nvtx.annotate("resize"):
                time.sleep(0.004)
            with nvtx.annotate("postprocessing"), nvtx.annotate("resize"):
                time.sleep(0.002)


if __name__ == "__main__":
    main()

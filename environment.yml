# Everything that a GPU workstation needs beside the NVIDIA driver. From the top of a clone:
#   conda env create -f environment.yml && conda activate gpuledger
name: gpuledger
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pip
  - nsight-compute=2025.2 # holds nsys as well as ncu
  - pycuda=2025.1.2
  - cuda-version=12.9 # what that PyCUDA is built for
  - cuda-nvcc # PyCUDA runs nvcc, but does not bring it
  - cuda-cudart-static # for kernels that launch from the device
  - pip:
      - --requirement requirements.lock # conda-forge has no Snakemake
      - --editable .

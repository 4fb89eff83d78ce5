"""The work of each stage. The rules' scripts and `gpuledger analyze` both call these functions."""

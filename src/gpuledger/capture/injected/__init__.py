"""Programs that run in a workload's Python or under nsys, and so import nothing of gpuledger's."""

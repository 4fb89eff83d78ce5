"""Running Nsight's tools, and recording where and how they ran."""

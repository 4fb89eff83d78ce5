"""GPU time by operator, module and source; how near the GPU's limit it is; and memory."""

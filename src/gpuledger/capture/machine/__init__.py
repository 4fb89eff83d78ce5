"""What this machine has: GPUs and their condition, NVIDIA's tools, and a scheduler's allocation."""

"""Time in NCCL: how much of it is exposed, and how much is waiting for a peer."""

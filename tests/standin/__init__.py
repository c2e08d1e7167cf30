"""MXNet's real CUDA build on a machine with no GPU. docs/gpus.md says what that shows."""

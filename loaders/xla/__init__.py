"""The adapter for PyTorch/XLA."""

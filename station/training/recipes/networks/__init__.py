"""The recipe `networks`, in PyTorch."""

"""The operators, of MXNet's own. GPUs run these, and the native ones are tested against them."""

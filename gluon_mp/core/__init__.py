"""The primitives, and the update that joins them."""

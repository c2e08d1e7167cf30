"""Update rules, and the ways to apply them to many tensors in one call."""

"""The one training loop, and what all tasks share around it."""

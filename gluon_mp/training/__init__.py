"""The one training loop, and what both tasks share around it."""

"""The commands that serve every task."""

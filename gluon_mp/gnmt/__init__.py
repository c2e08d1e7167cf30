"""Translation with GNMT."""

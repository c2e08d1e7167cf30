"""Reading text and tables, and keeping token ids on disk."""

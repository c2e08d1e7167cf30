"""Errors, the console, files, and MXNet's import and private attributes."""

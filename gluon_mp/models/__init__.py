"""The networks, as their papers describe them. They know no files, flags or devices."""

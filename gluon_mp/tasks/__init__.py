"""A folder for each task. They never import each other."""

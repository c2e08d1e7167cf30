"""What each device holds and does during an update. The primitives in core/ stand on it."""

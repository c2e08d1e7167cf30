"""What models compute. Each operator has a plain form, and most a native one for CPUs."""

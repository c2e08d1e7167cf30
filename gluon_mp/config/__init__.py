"""From what a user gives to frozen flags: one way, for every command."""

"""References, data and runners that the tests share."""

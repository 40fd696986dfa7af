"""Groups the events into blocks of users, splits them and labels their pairs."""

"""A broker, the daemon and a replayed fleet in one process."""

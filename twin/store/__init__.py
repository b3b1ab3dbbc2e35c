"""The database, which is the daemon's only state and also its queue."""

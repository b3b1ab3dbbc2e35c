"""The daemon, its database and its command line."""

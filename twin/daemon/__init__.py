"""The long-running processes: the daemon, which owns the MQTT session, and its workers."""

"""Times the daemon through MQTT."""

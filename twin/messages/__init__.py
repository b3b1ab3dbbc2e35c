"""The MQTT interface: topics, the snapshot that comes in and the messages that go out."""

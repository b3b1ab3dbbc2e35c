"""The web page and its JSON API, as routes that the daemon mounts."""

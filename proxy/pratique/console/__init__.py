"""The web console and the management API. The work behind each page is done in `manage`."""

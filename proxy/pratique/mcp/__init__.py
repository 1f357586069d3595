"""The Model Context Protocol: `downstream` serves hosts, and `upstream` calls servers."""

"""The A2A protocol: `downstream` serves hosts, `upstream` calls agents, and `push` relays pushes.

Between them, all JSON has the shape of A2A 1.0.
"""

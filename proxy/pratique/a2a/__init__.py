"""A2A: the front for hosts, the back for agents, and the relay of pushes. Between them, JSON has the shape of 1.0."""

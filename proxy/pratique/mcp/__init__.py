"""The Model Context Protocol: its fronts, its backs, and what both know of it."""

"""Measurements. `docs/performance.md` has their method and their current figures."""

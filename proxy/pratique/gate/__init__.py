"""The checks that every operation passes. Start with `gateway.py`, and then read `gate.py`."""

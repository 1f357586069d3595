"""Calls that policy holds until people agree. `machine.py` and `choice.py` have the rules."""

"""The commands. `cli/app.py` imports a module from here only when one of its commands runs."""

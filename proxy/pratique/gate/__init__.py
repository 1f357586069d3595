"""The single pipeline that every operation passes, and its steps."""

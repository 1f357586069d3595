"""What each caller has been given, where the values in a call came from, and redaction."""

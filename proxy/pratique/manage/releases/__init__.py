"""Creates, compares and publishes releases."""

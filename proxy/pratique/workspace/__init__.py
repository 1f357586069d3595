"""Files in, a release out."""

"""What follows when an upstream fails: a probe of what a call did, or a call to a fallback."""

"""Signs and encrypts with a workspace's keys."""

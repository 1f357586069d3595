"""Keeps the releases that are published to a fleet, and judges how a canary does."""

"""Decides whether what an upstream offers is approved, and checks calls against it."""

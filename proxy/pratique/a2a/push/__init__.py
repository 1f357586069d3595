"""Pushes: taken from agents, kept in the store, and delivered through the gate."""

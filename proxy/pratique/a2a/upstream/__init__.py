"""Sends the operations that the gate has cleared to A2A agents."""

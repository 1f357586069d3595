"""Receives agents' push notifications, stores them, and delivers them through the gate."""

"""The host side: each era and transport, translated to operations."""

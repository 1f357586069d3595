"""Imports servers from the configuration files of hosts, and points those hosts at the proxy."""

"""Reaches a workspace's background proxy, and relays a host's messages to it.

A host starts one relay for each of its servers, so this package imports only small parts of the
standard library.
"""

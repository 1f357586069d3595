"""Decides whether an operation is allowed, by having OPA evaluate the workspace's Rego."""

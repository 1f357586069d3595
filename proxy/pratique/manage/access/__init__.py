"""Manages who may do what: approvals of calls, tokens, sign-ins and keys."""

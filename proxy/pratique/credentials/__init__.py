"""Provides the credential that each upstream receives in place of the host's token."""

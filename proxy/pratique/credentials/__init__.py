"""As whom: what each upstream receives in place of the host's token."""

"""The error for a request that can't be carried out as it was given."""


class UsageError(Exception):
    """Raised before anything is changed. Its message names the cause and the next step."""

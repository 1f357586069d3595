"""A request from a person that can't be carried out as it was put."""


class Mistake(Exception):
    """The message names the cause and the next step. Nothing was changed."""

"""Gives code outside `store/` a name for a transaction, and for work that is part of one."""

from collections.abc import Callable
from typing import TypeAlias

from sqlalchemy import Connection

Transaction: TypeAlias = Connection
"""Other packages only pass this on to the functions of `store/`."""

TxHook: TypeAlias = Callable[[Transaction], None]
"""A hook is work that commits together with a record, or not at all."""

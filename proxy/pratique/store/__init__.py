"""Holds all of pratique's SQL: the tables, their migrations, transactions and queries."""

"""What happened, in SQL: tables, migrations and transactions."""

"""Rates, concurrency, budgets and the circuit breaker."""

"""Is it allowed: plain Rego, evaluated by OPA itself."""

"""Helps policy authors to test rules, explain a decision and replay recorded decisions."""

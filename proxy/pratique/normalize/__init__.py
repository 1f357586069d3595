"""Turns what honest peers send in unusual forms into the usual form. Every function is pure."""

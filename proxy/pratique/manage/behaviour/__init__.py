"""Tests whether one upstream behaves like another, by replaying a corpus of calls at both."""

"""For policy authors: testing rules, explaining a decision, and replaying recorded ones."""

"""Reports on the state of a workspace, and on what happened to an operation."""

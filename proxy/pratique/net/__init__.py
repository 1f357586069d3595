"""HTTP in both directions, OAuth requests, pipes and child processes."""

"""Infers a descriptor's effect and labels, for a maintainer to approve. No call runs this code."""

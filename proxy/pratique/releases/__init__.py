"""What is published to a fleet, and how a candidate fares."""

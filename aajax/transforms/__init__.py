"""What surrounds a policy on the device: flips, crops, color jitter and standardizing."""

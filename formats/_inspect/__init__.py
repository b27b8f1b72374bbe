"""What the commands inspect, verify, diff and export find out and do."""

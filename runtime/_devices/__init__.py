"""Where ops run."""

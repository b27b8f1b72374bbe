"""The filesystem contract, written once for every driver."""

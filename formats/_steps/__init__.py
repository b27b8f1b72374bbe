"""The steps of a Run: folders that count once they have their marker."""

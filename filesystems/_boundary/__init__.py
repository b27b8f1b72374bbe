"""The one place where a Driver meets the rest of tfvfs, in both directions."""

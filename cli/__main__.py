"""``python -m tfvfs.cli``."""

from tfvfs.cli import main

main()

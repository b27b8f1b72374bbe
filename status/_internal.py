"""What other folders need of this one, and users do not."""

from tfvfs.status._translating import ABSENT, reworded

"""What other folders need of this one, and users do not."""

from tfvfs.plugins._env import filesystem_at

"""What other folders need of this one, and users do not."""

from tfvfs.plugins._discovery import import_plugin
from tfvfs.plugins._env import scheme_at

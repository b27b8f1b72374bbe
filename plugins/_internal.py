"""What other folders need of this one, and users do not."""

from tfvfs.plugins._discovery import import_plugin
from tfvfs.plugins._inspecting import describe_schemes, is_on_disk, register_in_fsspec, scheme_at

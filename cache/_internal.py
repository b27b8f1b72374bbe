"""What other folders need of this one, and users do not."""

from tfvfs.cache._copies import remove_tree
from tfvfs.cache._disk_folder import DiskFolder
from tfvfs.cache._files import FileCache
from tfvfs.cache._mirroring import Mirror
from tfvfs.cache._read_ahead import BLOCK_SIZE

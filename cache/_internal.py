"""What other folders need of this one, and users do not."""

from tfvfs.cache._config import config_from_environment
from tfvfs.cache._copies import Copy, remove_tree
from tfvfs.cache._disk_folder import DiskFolder, disk_folder
from tfvfs.cache._files import CacheLayer, FileCache
from tfvfs.cache._read_ahead import BLOCK_SIZE

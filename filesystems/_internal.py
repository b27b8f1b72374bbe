"""What other folders need of this one, and users do not."""

from tfvfs.filesystems._backend import Backend, Opening, Piece
from tfvfs.filesystems._boundary.metrics import SchemeMetrics
from tfvfs.filesystems._boundary.running import RunningDriver
from tfvfs.filesystems._boundary.unfolding import Unfolded
from tfvfs.filesystems._client import Client
from tfvfs.filesystems._contract.fetching import RemoteFile
from tfvfs.filesystems._contract.filesystem import FileSystem
from tfvfs.filesystems._drivers.choosing import built_in_driver, fsspec_protocols
from tfvfs.filesystems._files.opening import as_text
from tfvfs.filesystems._files.write_stream import WriteStream
from tfvfs.filesystems._layers.layer import Layer
from tfvfs.filesystems._layers.mount import MountLayer

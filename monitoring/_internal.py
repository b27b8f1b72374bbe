"""What other folders need of this one, and users do not."""

from tfvfs.monitoring._cells import SamplerCell, summary
from tfvfs.monitoring._metrics import others_snapshot

"""What other folders need of this one, and users do not."""

from tfvfs.runtime._batch import BatchJob, choose_signature, evaluate, storable
from tfvfs.runtime._graph.pruning import missing_in_model

"""What other folders need of this one, and users do not."""

from tfvfs.runtime._batch import (
    choose_feed,
    choose_signature,
    describe_job,
    evaluate,
    input_files,
    plan_shards,
    run_shard,
    storable,
    unfinished,
)
from tfvfs.runtime._graph.pruning import missing_in_model

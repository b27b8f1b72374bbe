"""What any folder may need of the process: tasks, hooks, buffers, paths, logs and secrets."""

from tfvfs._system import layouts, liveness, locks, paths, patterns, process, stopping
from tfvfs._system.buffers import (
    HUGE_PAGE,
    ask_for_huge_pages,
    byte_view,
    fault_in,
    filled,
    without_seek,
)
from tfvfs._system.digest import Digest
from tfvfs._system.forking import no_fork, pause_for_forks, watch_forks
from tfvfs._system.importing import when_imported
from tfvfs._system.iterators import RetryingMap, Walk
from tfvfs._system.leftovers import PASSING, try_later
from tfvfs._system.logs import logger
from tfvfs._system.options import Json, converted, described
from tfvfs._system.own_logs import as_storage_call
from tfvfs._system.pace import Pace
from tfvfs._system.paths import (
    Uri,
    anchored,
    escape,
    given,
    is_inside,
    is_many,
    is_plain,
    is_scheme,
    join,
    loosely,
    make_private,
    one_or_many,
    place_for_options,
    scheme_name,
    scheme_of,
    spelt_uri,
    split_uri,
    under,
    uri_text,
    user_cache_folder,
    without_final_slash,
)
from tfvfs._system.restarting import starting_again
from tfvfs._system.secrets import redact
from tfvfs._system.stragglers import Stragglers
from tfvfs._system.targets import Targets
from tfvfs._system.tasks import Task, parallel_map, settle_all, work_through

"""What a driver may claim and what its store may be used for, each with the cases that prove it."""

from dataclasses import dataclass

from tfvfs.filesystems import Driver

_CONDITIONS = (
    *("repeats/condition_*", "parts/appended", "parts/deleted"),
    *("shortcuts/open_*", "shortcuts/delete_version"),
)
_PAGES = ("scale/*_listing", "scale/page_edges", "scan/*", "get_children/*")

CAPABILITIES: dict[str, tuple[str, ...]] = {
    "read_only": ("capabilities/read_only",),
    "object_store": (),
    "buckets": ("identity/is_root",),
    "conditional_reads": (),
    "consistent_reads": ("signatures/*",),
    "atomic_writes": (),
    "exclusive_create": ("instances/conditions",),
    "conditional_writes": ("instances/conditions",),
    "best_effort_conditions": (),
    "no_empty_directories": (),
    "cacheable": ("freshness/replaced_by_*", "freshness/changed_*", "signatures/*"),
    "local": (),
    "survives_fork": (),
}
"""Besides these, each case that needs a capability counts for it."""

METHODS: dict[str, tuple[str, ...]] = {
    "rename": ("shortcuts/rename", "rename_file/*", "races/renaming_*", "repeats/source_is_gone"),
    "copy": ("shortcuts/copy", "copy_file/*", "races/copying_*", "parts/copied"),
    "open_append": ("shortcuts/open_append", "new_appendable_file/*", "parts/appended"),
    "delete_keys": ("shortcuts/delete_keys", "delete_recursively/*"),
    "classify": ("outages/*", "processes/no_connection"),
    "resolve": ("identity/resolve", "names/*"),
    "store_id": ("instances/store_id", "instances/another_store"),
    "after_fork": ("processes/fork",),
    "describe": ("identity/describe",),
    "attach": ("instances/starting",),
    "close": ("processes/close", "instances/starting"),
    "list_page": _PAGES,
    "walk_page": _PAGES,
    "read_batch": ("shortcuts/read_batch*", "jobs/batches"),
    "stat_link": ("shortcuts/stat_link", "links/*"),
    "is_directory": ("shortcuts/is_directory",),
    "open_read": ("shortcuts/open_read", "read/*", "scale/threads_on_one_reader"),
    "open_in_place": ("shortcuts/open_in_place",),
    "open_rewrite": ("shortcuts/open_rewrite",),
    "open_like": ("shortcuts/open_like",),
    "open_with_attributes": ("attributes/written",),
    "object_attributes": ("attributes/written", "attributes/kept"),
    "stat_version": ("attributes/stat_version",),
    "signed_url": ("attributes/signed_url",),
    "bucket_names": ("identity/bucket_names",),
    "checksum": ("shortcuts/checksum", "checksums/after_*", "parts/described"),
    "delete_version": ("shortcuts/delete_version", "parts/deleted"),
    "rename_dir": (
        "shortcuts/rename_dir",
        "rename_dir/*",
        "repeats/rename_dir_*",
        "scale/page_edges",
    ),
    "honours": ("capabilities/honours",),
    "promote": ("shortcuts/promote",),
    "access_rights": ("rights/*",),
    "restrict_directory": ("rights/directories",),
    "checks_transfers": ("identity/plain_answers",),
    "download_checker": ("checksums/download_checker",),
    "is_root": ("identity/is_root",),
    "os_path": ("identity/os_path",),
    "same_file": ("identity/same_file",),
    "server": ("identity/plain_answers",),
}

for _name in (
    *("rename", "copy", "open_append", "open_rewrite", "open_in_place", "read_batch"),
    *("delete_version", "delete_keys", "rename_dir"),
):
    METHODS[_name] += ("shortcuts/literal_names",)


@dataclass(frozen=True)
class Use:
    name: str
    cases: tuple[str, ...]
    needs: tuple[str, ...] = ()
    """Without one of these, its cases show nothing."""


USES = (
    Use(
        "Reading files that change",
        ("read/*", "content/*", "freshness/*", "signatures/*", "jobs/file_set*", "jobs/batches"),
        ("consistent_reads",),
    ),
    Use(
        "A writer that is killed",
        ("freshness/unseen_*", "freshness/exception_*", "races/replacing_*", "races/creating_*"),
        ("writes", "atomic_writes"),
    ),
    Use(
        "Several writers",
        ("jobs/rival_*", "races/*", "capabilities/*", "instances/conditions", *_CONDITIONS),
        ("writes",),
    ),
    Use(
        "Checkpoints, models and runs",
        (
            "jobs/folder*",
            "jobs/rival_*",
            "shortcuts/*",
            "rename_*",
            "copy_file/*",
            "repeats/*",
            "scale/*",
            "parts/*",
        ),
        ("writes",),
    ),
    Use(
        "Syncing", ("jobs/sync*", "shortcuts/checksum", "checksums/*", "scan/*", "parts/described")
    ),
    Use(
        "The disk tier",
        ("jobs/disk_tier", "instances/*", "signatures/*"),
        ("cacheable", "store_id"),
    ),
    Use("Forked workers", ("processes/*",), ("survives_fork",)),
    Use("Outages", ("outages/*", "errors/*", "repeats/*")),
)


def offers(driver: Driver, method: str) -> bool:
    """Whether the driver has a method of its own by that name."""
    found = getattr(driver, method, None)
    if method == "describe" and getattr(found, "__self__", None) is driver:
        return False  # Only a class method is ever called.
    return callable(found) and _function(found) is not _function(getattr(Driver, method, None))


def offered(driver: Driver) -> tuple[str, ...]:
    return tuple(method for method in METHODS if offers(driver, method))


def _function(method: object) -> object:
    return getattr(method, "__func__", method)

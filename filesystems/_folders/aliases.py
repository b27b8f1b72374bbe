"""Finding out whether one tree holds another that is spelt in some other way."""

import collections
from collections.abc import Mapping

from tfvfs._system import layouts, liveness
from tfvfs.filesystems._folders.folder import Folder

_GUESSES = 4


def holds(
    outer: Folder,
    outer_files: Mapping[str, int],
    inner: Folder,
    inner_files: Mapping[str, int],
    writes_in: Folder,
) -> bool:
    """Whether ``inner`` is one of the folders in ``outer``. Each has its files, with their lengths.

    The listings show where it could be. A file that is written in the one tree, ``writes_in``, and
    then appears in the other shows that it is.
    """
    guesses = collections.Counter(
        folder
        for name, length in outer_files.items()
        for folder in layouts.folders_above(name)
        if inner_files.get(name[len(folder) + 1 :]) == length
    )
    best = max(guesses.values(), default=0)
    for number, (folder, count) in enumerate(guesses.most_common()):
        if number >= _GUESSES and count < best:  # The steps of one run all look alike.
            break
        pair = (outer.below(folder), inner)
        written, watched = pair if writes_in is outer else reversed(pair)
        written.file(probe := f"{layouts.OURS}{liveness.new_id()}.probe").write(b"")
        try:
            if watched.find(probe):
                return True
        finally:
            written.delete(probe)
    return False

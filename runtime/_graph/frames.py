"""Ordering nodes so that each loop of a first-generation graph is one unbroken run of them."""

import heapq
from collections.abc import Collection, Mapping, Sequence

from tfvfs.formats.protos import NodeDef
from tfvfs.status import InvalidArgumentError

Frame = tuple[str, ...]
"""The names of the loops around a node, outermost first."""

ENTERS = frozenset({"Enter", "RefEnter"})
EXITS = frozenset({"Exit", "RefExit"})


def assign_frames(
    order: Sequence[NodeDef], sources: Mapping[str, Collection[str]]
) -> tuple[dict[str, Frame], dict[str, Frame]]:
    """The frame in which each node runs, and the one in which its outputs are seen."""
    runs: dict[str, Frame] = {}
    seen: dict[str, Frame] = {}
    for node in order:
        frames = {seen[source] for source in sources[node.name]}
        frame = runs[node.name] = max(frames, key=len, default=())
        if len(frames) > 1:
            raise InvalidArgumentError(f"the inputs of {node.name!r} come from different loops")
        if node.op in ENTERS:
            name = node.attr["frame_name"].s if "frame_name" in node.attr else b""
            frame = (*frame, name.decode(errors="replace"))
        elif node.op in EXITS:
            if not frame:
                raise InvalidArgumentError(f"the Exit {node.name!r} is in no loop")
            frame = frame[:-1]
        seen[node.name] = frame
    return runs, seen


def schedule(
    order: Sequence[NodeDef],
    sources: Mapping[str, Collection[str]],
    runs: Mapping[str, Frame],
    late: Collection[str],
) -> dict[Frame, list[str | Frame]]:
    """For each frame, its nodes and inner frames in order. Those in ``late`` go last."""

    def stand_in(name: str, depth: int) -> str | Frame:
        return name if len(runs[name]) == depth else runs[name][: depth + 1]

    rank: dict[str | Frame, tuple[bool, int]] = {}
    members: dict[Frame, dict[str | Frame, None]] = {(): {}}
    users: dict[str | Frame, set[str | Frame]] = {}
    waits: dict[str | Frame, int] = {}
    for position, node in enumerate(order):
        name, frame = node.name, runs[node.name]
        for depth in range(len(frame) + 1):
            members.setdefault(frame[:depth], {})[stand_in(name, depth)] = None
            rank[stand_in(name, depth)] = name in late, position
        for source in sources[name]:
            depth = 0
            while (
                depth < min(len(frame), len(runs[source])) and frame[depth] == runs[source][depth]
            ):
                depth += 1
            before, after = stand_in(source, depth), stand_in(name, depth)
            if after not in users.setdefault(before, set()):
                users[before].add(after)
                waits[after] = waits.get(after, 0) + 1

    ordered: dict[Frame, list[str | Frame]] = {}
    for frame, items in members.items():
        by_rank = {rank[item]: item for item in items}
        ready = sorted(rank[item] for item in items if item not in waits)
        done = ordered[frame] = []
        while ready:
            done.append(by_rank[heapq.heappop(ready)])
            for user in users.get(done[-1], ()):
                waits[user] -= 1
                if not waits[user]:
                    heapq.heappush(ready, rank[user])
        if len(done) < len(items):
            raise InvalidArgumentError("a loop of the graph depends on its own result")
    return ordered

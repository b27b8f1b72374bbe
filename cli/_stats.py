"""``--stats``: the snapshot of an Env, for a person."""

from collections.abc import Iterator, Mapping
from typing import Any

from tfvfs.cli._terminal import byte_size, columns, counted, printable


def stats_lines(stats: Mapping[str, Any]) -> Iterator[str]:
    cache = stats["cache"]
    blocks = {name: count for name, count in cache.items() if not name.endswith("bytes")}
    held = f"{byte_size(int(cache['bytes']))} of {byte_size(int(cache['max_bytes']))}"
    yield f"cache: {held}; blocks: {_counts(blocks)}"
    for name, scheme in stats["schemes"].items():
        if not scheme["calls"]:  # Local and memory files are not counted.
            continue
        yield (
            f"{name}: {counted(int(sum(scheme['requests'].values())), 'request')}, "
            f"{byte_size(int(scheme['bytes_read']))} read, "
            f"{byte_size(int(scheme['bytes_written']))} written, {scheme['retries']:,.0f} retried"
        )
        for title in ("requests", "errors"):
            if scheme[title]:
                yield f"  {title}: {_counts(scheme[title])}"
        rows = [["call", "count", "mean ms", "max ms"]]
        for call, took in scheme["latency"].items():
            mean = took["sum"] / max(took["count"], 1)
            rows.append(
                [call, f"{took['count']:,}", f"{mean * 1e3:.1f}", f"{took.get('max', 0) * 1e3:.1f}"]
            )
        yield from columns(rows, "<>>>")
    for name, cells in stats["metrics"].items():
        for cell in cells:
            labels = "".join(f" {label}={value}" for label, value in cell["labels"].items())
            yield printable(f"{name}{labels}: {cell['value']}")


def _counts(counts: Mapping[str, float]) -> str:
    return printable(", ".join(f"{name} {count:,.0f}" for name, count in counts.items()))

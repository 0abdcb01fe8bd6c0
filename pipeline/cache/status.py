"""status: what a cache holds, from its indexes alone."""

from pipeline.cache.folder import Cache
from pipeline.networks.presets import Networks
from pipeline.storage.shards import NAME
from pipeline.storage.store import indexed_rows
from pipeline.storage.usage import RUN, children, size_of, size_text, stores


def status(cache: Cache) -> str:
    extract, match = cache.state.get("extract"), cache.state.get("match")
    lines, current, total = [f"Cache:  {cache.root}"], set(), 0
    if extract:
        networks = Networks.parse((match if match and cache.is_matched() else extract)["networks"])
        current = {network.key for network in networks.every}
        lines += [f"Data:   {extract['source']}", f"        {extract['summary']}", f"Preset: {networks.preset}"]
        lines.append(
            f"Pairs:  {match['summary'] if match and cache.is_matched() else 'none yet; run `sameview match`'}"
        )
    else:
        lines.append("Data:   none yet; run `sameview extract DATA`")
    for folder in stores(cache.root):
        rows, shards, size = indexed_rows(folder), children(folder, NAME), size_of(folder)
        entries, total = sum(rows.get(shard.name, 0) for shard in shards), total + size
        lines.append(
            f"Store:  {folder.parent.name}/{folder.name}: {entries:,} entries"
            f"{'' if all(shard.name in rows for shard in shards) else ' or more'} in {len(shards):,} shards, "
            f"{size_text(size)}{'' if folder.name in current else ' (not current)'}"
        )
    for run in children(cache.root / "runs", RUN):
        total += size_of(run)
        remark = "" if match and run.name == match["run"] and cache.is_matched() else " (of earlier pairs)"
        lines += [f"Model:  {path}, {size_text(size_of(path))}{remark}" for path in sorted(run.glob("*.safetensors"))]
    return "\n".join([*lines, f"Total:  {size_text(total)}", ""])

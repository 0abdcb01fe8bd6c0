"""status: what a cache holds, from its indexes alone."""

from pathlib import Path

from pipeline.cache.contents import run_folders, store_folders
from pipeline.cache.folder import Cache
from pipeline.cache.state import State
from pipeline.storage.shards import SHARD_NAME
from pipeline.storage.store import indexed_rows
from pipeline.storage.usage import children, size_of, size_text


def _state_lines(state: State) -> list[str]:
    if not (extract := state.extract):
        return ["Data:   none yet; run `sameview extract DATA`"]
    match, precision = state.current_match, ", in int8" if extract.networks.backbone.in_int8 else ""
    backbone = f", with the backbone {state.backbone.name}" if state.backbone else ""
    return [
        f"Data:   {extract.source}",
        f"        {extract.summary}",
        f"Preset: {extract.networks.preset}{precision}{backbone}",
        f"Pairs:  {match.summary if match else 'none yet; run `sameview match`'}",
    ]


def _store_summary(folder: Path) -> str:
    rows, shards = indexed_rows(folder), children(folder, SHARD_NAME)
    entries = sum(rows.get(shard.name, 0) for shard in shards)
    or_more = "" if all(shard.name in rows for shard in shards) else " or more"
    return f"{folder.parent.name}/{folder.name}: {entries:,} entries{or_more} in {len(shards):,} shards"


def status(cache: Cache) -> str:
    match = cache.state.current_match
    last_stage = match or cache.state.extract
    current_stores = {network.key for network in last_stage.networks.every} if last_stage else set()
    lines, total = [f"Cache:  {cache.root}", *_state_lines(cache.state)], 0
    for folder in store_folders(cache.root):
        total += (size := size_of(folder))
        remark = " (not current)" if last_stage and folder.name not in current_stores else ""
        lines.append(f"Store:  {_store_summary(folder)}, {size_text(size)}{remark}")
    for run in run_folders(cache.root):
        total += size_of(run)
        remark = "" if match and run.name == match.run else " (of earlier pairs)"
        for model in sorted(run.glob("[!.]*.safetensors")):
            lines.append(f"Model:  {model}, {size_text(size_of(model))}{remark}")
    if cache.links.is_dir() and (size := size_of(cache.links)):
        total += size
        lines.append(f"Scores: {cache.links}, {size_text(size)}")
    return "\n".join([*lines, f"Total:  {size_text(total)}", ""])

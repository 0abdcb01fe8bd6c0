"""Which vehicles train, validate and test."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from pipeline.datasets.cells import label
from pipeline.datasets.records import Record
from pipeline.datasets.tables import MAX_ROWS
from pipeline.errors import SameviewError, listing, log

SPLITS = ("train", "val", "easy", "hard")
EASY_TYPES = {"sedan", "suv", "van", "minivan", "mpv", "business purpose vehicle/mpv"}
LEARNED_FROM = ("train", "val")
FEWEST = 2  # vehicles in a split: one alone has no negative pair


@dataclass(frozen=True)
class Protocol:
    train_pairs: int | None = None
    easy_types: tuple[str, ...] = ()
    seed: int = 0
    folds: int = 1

    def __post_init__(self) -> None:
        if self.train_pairs is not None and not 4 <= self.train_pairs * self.folds <= MAX_ROWS:
            raise SameviewError(
                f"--train-pairs is {self.train_pairs:,}. Give at least 4, and at most {MAX_ROWS:,} over all folds."
            )


def majority(records: Sequence[Record], name: str) -> dict[str, str]:
    """Each vehicle's commonest known value of a label, since some of its images may lack one."""
    votes = Counter((r.vehicle, getattr(r, name)) for r in records)
    ranked = sorted(votes, key=lambda vote: (vote[1] != "", votes[vote], vote[1]))
    return dict(ranked)


def _refuse_unnamed_cars(types: dict[str, str], given: dict[str, str], easy: set[str]) -> None:
    """The usual easy types are meant to hold the cars, which a set may call by a name that is not among them."""
    counts = Counter(kind for vehicle, kind in types.items() if kind and vehicle not in given)
    hard = {kind: count for kind, count in counts.items() if kind not in easy}
    mostly_hard = sum(hard.values()) > sum(kind in easy for kind in types.values())
    if "car" in hard or (mostly_hard and "sedan" not in easy):
        raise SameviewError(
            f"By default only {', '.join(sorted(easy - {''}))} would be trained on, and {sum(hard.values()):,} "
            "vehicles would be the hard test, though they may be cars. Give --easy-types with the types to train on, "
            f"from:{listing([f'{kind} ({count:,})' for kind, count in Counter(types.values()).most_common() if kind])}"
        )


def _easy_types(types: dict[str, str], given: dict[str, str], asked: Iterable[str]) -> set[str]:
    """The types that are learned from: those asked for, or else the usual ones and any that the user trains on."""
    present, wanted = set(types.values()), {label(kind) for kind in asked}
    learned = [types[vehicle] for vehicle, split in given.items() if split in LEARNED_FROM and types[vehicle]]
    if not wanted:
        usual = (present & EASY_TYPES or present) | set(learned)
        _refuse_unnamed_cars(types, given, usual)
        return usual
    message = f"no vehicle has the type {', '.join(sorted(wanted - present))}; types here: "
    message += ", ".join(sorted(present - {""})) or "none"
    if not wanted & present:
        raise SameviewError(f"--easy-types: {message}.")
    if wanted - present:
        log.warning("--easy-types: %s.", message)
    if moved := sum(kind not in wanted for kind in learned):
        log.warning("--easy-types moves %d vehicles from the given train and val splits to the hard test.", moved)
    return wanted


def _given_splits(records: Sequence[Record]) -> dict[str, str]:
    first: dict[str, Record] = {}
    for record in records:
        if record.split and first.setdefault(record.vehicle, record).split != record.split:
            raise SameviewError(
                f"One vehicle is in two splits. Give its images the same one:\n  {first[record.vehicle]}\n  {record}"
            )
    return {vehicle: record.split for vehicle, record in first.items()}


def _deal(groups: dict[str, list[str]], paired: set[str], fold: int, folds: int) -> dict[str, list[str]]:
    """One fold's splits. The test and validation vehicles that were not given come out of the training ones."""
    splits = {name: [] if name == "train" else list(groups[name]) for name in SPLITS}
    # Vehicles with and without a positive pair are dealt apart, so that every split has its share.
    for has_pair in (True, False):
        pool = [vehicle for vehicle in groups["train"] if (vehicle in paired) == has_pair]
        tenth = max(round(len(pool) / 10), FEWEST * has_pair)
        start, end = len(pool) * fold // folds, len(pool) * (fold + 1) // folds
        pool = pool[start:] + pool[:start]
        test_share = end - start if folds > 1 else tenth
        test_end = 0 if groups["easy"] else test_share
        val_end = test_end + (0 if groups["val"] else tenth)
        for name, part in (("easy", pool[:test_end]), ("val", pool[test_end:val_end]), ("train", pool[val_end:])):
            splits[name] += part
    for name in SPLITS[:3]:
        if len(splits[name]) < FEWEST:
            usable = sum(vehicle in paired for split in SPLITS[:3] for vehicle in splits[split])
            raise SameviewError(
                f"Too few vehicles to split: {usable} of the easy types have two comparable images, which leaves "
                f"'{name}' with under {FEWEST}. Add vehicles, widen --easy-types or lower --folds."
            )
    return splits


def split_vehicles(records: Sequence[Record], paired: set[str], protocol: Protocol) -> list[dict[str, list[str]]]:
    """For each fold, each split's vehicles. `paired` are those that can give a test's positive pair."""
    types, given = majority(records, "type"), _given_splits(records)
    easy_types = _easy_types(types, given, protocol.easy_types)
    # Ordered by hash, so that adding a vehicle moves few others.
    order = sorted(types, key=lambda v: hashlib.sha256(f"{protocol.seed} {v}".encode(errors="replace")).digest())
    groups: dict[str, list[str]] = defaultdict(list)
    for vehicle in order:
        if given.get(vehicle) == "hard" or types[vehicle] not in easy_types | {""}:
            groups["hard"].append(vehicle)
        elif types[vehicle] not in easy_types and vehicle not in given:
            groups["unknown"].append(vehicle)
        else:
            groups[given.get(vehicle, "train") if protocol.folds == 1 else "train"].append(vehicle)
    if groups["unknown"]:
        log.warning("%d vehicles of unknown type are neither easy nor hard, and are left out.", len(groups["unknown"]))
    if given and protocol.folds > 1:
        log.warning("--folds replaces the given train, val and test splits.")
    return [_deal(groups, paired, fold, protocol.folds) for fold in range(protocol.folds)]

"""Heads: arrays in, scores out. A new head is one file here and one line in HEADS."""

import importlib
from collections.abc import Mapping
from dataclasses import asdict
from typing import TYPE_CHECKING, Any, Literal, get_args, get_origin, get_type_hints

from pipeline.errors import SameviewError

if TYPE_CHECKING:
    from pipeline.heads.base import Head

# name: (module.Class, the options that make this row differ from the class's defaults)
HEADS: dict[str, tuple[str, dict[str, Any]]] = {
    "ratio": ("ratio.Ratio", {}),
    "fusion": ("fusion.head.Fusion", {}),
    "drnet": ("drnet.DRnet", {}),
    "drnet-lg32": ("drnet.DRnet", {"resnet": False}),
    "drnet-sp-lg32": ("drnet.DRnet", {"resnet": False, "input": "sp-lg"}),
    "drnet-sp32": ("drnet.DRnet", {"resnet": False, "input": "sp"}),
    "boost-ksvd": ("dictionaries.heads.BoostKSVDHead", {}),
    "boost-ksvd-joined": ("dictionaries.heads.BoostKSVDHead", {"form": "joined"}),
    "boost-ksvd-paper": ("dictionaries.heads.PaperBoostKSVDHead", {"form": "joined", "input": "image"}),
    "ksvd": ("dictionaries.heads.KSVDHead", {}),
    "pcr": ("dictionaries.heads.PCR", {}),
    "nonmetric": ("dictionaries.heads.Nonmetric", {}),
    "bot": ("bot.FrozenBagOfTricks", {}),
    "patches": ("patches.head.Patches", {}),
    "bot-full": ("rivals.bag_of_tricks.BagOfTricks", {}),
    "transreid": ("rivals.transreid.TransReID", {}),
    "dcc": ("rivals.dcc.DCC", {}),
}
# These train from the images, for minutes to days, so `--head all` leaves them out.
FROM_IMAGES = ("patches", "bot-full", "transreid", "dcc")


def _parse(name: str, kind: Any, value: Any) -> Any:
    if kind is str:  # a name or a path, whose letter case matters
        return str(value).strip()
    choices = get_args(kind) if get_origin(kind) is Literal else ()
    if kind is bool:
        choices = ("true", "false")
    text = str(value).strip().lower()
    try:
        if choices and text in choices:
            return text == "true" if kind is bool else text
        if not choices and 0 <= kind(text) < 10**6:
            return kind(text)
    except ValueError:
        pass
    allowed = " or ".join(choices) or f"a non-negative {kind.__name__}"
    raise SameviewError(f"The option {name} is {value!r}. Give {allowed}.")


def make_head(name: str, options: Mapping[str, Any]) -> "Head":
    """An untrained head. Its module is imported only now, so that no other pays for torch or scikit-learn."""
    if name not in HEADS:
        raise SameviewError(f"There is no head {name!r} in this release. Choose from: {', '.join(HEADS)}, external.")
    where, fixed = HEADS[name]
    module, _, title = where.rpartition(".")
    head = getattr(importlib.import_module(f"{__name__}.{module}"), title)
    kinds = get_type_hints(head.Options)
    if unknown := options.keys() - kinds.keys():
        raise SameviewError(f"{name} has no option {', '.join(sorted(unknown))}. It has: {', '.join(kinds) or 'none'}.")
    return head(head.Options(**fixed | {key: _parse(key, kinds[key], value) for key, value in options.items()}))


def _text(value: Any) -> str:
    return value if isinstance(value, str) else str(value).lower()


def row_name(name: str, head: "Head") -> str:
    """The head's name, with each option that is not its default."""
    usual = asdict(make_head(name, {}).options)
    changed = (f"{key}={_text(value)}" for key, value in asdict(head.options).items() if value != usual[key])
    return ",".join([name, *changed])

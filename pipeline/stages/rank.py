"""rank: a model's retrieval figures on a labelled data set, or those of another tool's embeddings."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from pipeline.cache.folder import Cache
from pipeline.cache.indexing import group_copies, report_left_out, require_images
from pipeline.datasets.layouts import read_dataset
from pipeline.datasets.records import Dataset, Record
from pipeline.errors import SameviewError, listing
from pipeline.heads.base import EmbeddingHead
from pipeline.inference.rank import GalleryScores, by_cosine, by_model, require_size
from pipeline.inference.scoring import Scorer
from pipeline.networks import backbones
from pipeline.networks.backbones import trained
from pipeline.progress import progress
from pipeline.protocol.retrieval import Retrieval, queries_and_gallery
from pipeline.reporting.ranking import Figures, Ranking, query_figures
from pipeline.stages.leaks import seen_vehicles
from pipeline.stages.score import embedding_rows
from pipeline.storage.store import short_keys

SCORES_AT_ONCE = 2**21


def _read(data: Path, levels: Sequence[str], cache: Cache) -> tuple[Dataset, Retrieval]:
    """The distinct images among the queries and the gallery. VeRi's queries are copies of gallery images."""
    dataset = read_dataset(data, levels)
    queries, gallery = queries_and_gallery(dataset)
    copies, failed = group_copies(list(dict.fromkeys([*gallery, *queries])), cache.root)
    records = [same[0]._replace(digest=key) for key, same in copies.items()]
    dataset = replace(dataset, records=records, left_out=dataset.left_out | failed)
    report_left_out(dataset.left_out)
    require_images(dataset)

    def places(chosen: Sequence[Record]) -> np.ndarray:
        wanted = set(chosen)
        return np.flatnonzero([not wanted.isdisjoint(same) for same in copies.values()])

    return dataset, Retrieval(records, places(queries), places(gallery))


def _figures_by_query(retrieval: Retrieval, scores: GalleryScores) -> np.ndarray:
    """(queries, 3) rows of `query_figures`."""
    figures, step = [], max(SCORES_AT_ONCE // len(retrieval.gallery), 1)
    starts = range(0, len(retrieval.queries), step)
    with progress("rank", len(starts), "block") as bar:
        for start in starts:
            queries = retrieval.queries[start : start + step]
            ranked, true = np.stack([retrieval.truth(query) for query in queries], 1)
            for row, kept, matches in zip(scores.of(queries, ranked), ranked, true):
                figures.append(query_figures(row[kept], matches[kept]))
            bar.update()
    return np.array(figures)


def _ranking(
    title: str, dataset: Dataset, retrieval: Retrieval, scores: GalleryScores, learned_from: np.ndarray | None
) -> Ranking:
    """`learned_from` holds the short keys of the images behind the model, where those are known."""
    answerable, used = retrieval.answerable, np.union1d(retrieval.queries, retrieval.gallery)
    by_query, images_learned_from, unseen = _figures_by_query(answerable, scores), None, None
    if learned_from is not None:
        images_learned_from = int(np.isin(short_keys(dataset.digests), learned_from).sum())
        is_new = ~seen_vehicles(dataset, learned_from)[answerable.queries]
        unseen = Figures.mean(by_query[is_new]) if images_learned_from and is_new.any() else None
    return Ranking(
        title,
        Figures.mean(by_query),
        gallery=len(retrieval.gallery),
        own_queries=bool(dataset.queries),
        queries_without_match=len(retrieval.queries) - len(answerable.queries),
        images_without_camera=int((retrieval.cameras[used] < 0).sum()),
        images_left_out=len(dataset.left_out) + len(dataset.records) - len(used),
        synthetic=dataset.is_synthetic,
        shortlist=scores.shortlist,
        images_learned_from=images_learned_from,
        unseen=unseen,
    )


def _learned_from(scorer: Scorer) -> np.ndarray:
    """The short keys of the images behind the model, and behind its backbone if that was trained here."""
    own, backbone = scorer.model.learned_from, scorer.model.needs.backbone
    if not (file := backbones.trained_file(backbone, scorer.resources.weights)):
        return own
    _, of_backbone = trained.read(file)
    return np.union1d(own, of_backbone)


def rank_model(data: Path, scorer: Scorer, levels: Sequence[str] = (), shortlist: int | None = None) -> Ranking:
    dataset, retrieval = _read(data, levels, scorer.cache)
    require_size(retrieval, cosines=isinstance(scorer.model.head, EmbeddingHead))
    retrieval.require_answerable()  # before any network runs
    learned_from = _learned_from(scorer)
    with scorer.images([record.path for record in dataset.records]) as images:
        readable = retrieval.only(images.numbers >= 0)
        readable.require_answerable()
        scores = by_model(readable.answerable, scorer, images, shortlist)
        return _ranking(scorer.title, dataset, readable, scores, learned_from)


def rank_embeddings(data: Path, file: Path, cache: Cache, levels: Sequence[str] = ()) -> Ranking:
    dataset, retrieval = _read(data, levels, cache)
    require_size(retrieval, cosines=True)
    retrieval.require_answerable()
    embeddings, rows = embedding_rows(file, dataset, cache)
    if lacking := [record.path for record, row in zip(dataset.records, rows) if row < 0]:
        raise SameviewError(f"{file} lacks {len(lacking):,} of the query and gallery images. Add:{listing(lacking)}")
    return _ranking(f"external:{file.stem}", dataset, retrieval, by_cosine(retrieval, embeddings[rows]), None)

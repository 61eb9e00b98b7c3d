"""Search the gallery for each query with a model, and log the result."""

import numpy as np
import torch
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset
from tqdm.auto import tqdm

from tb_losscurves import LossLogger

from .batches import plain_input
from .data import JUNK, Market, names_and_cameras
from .evaluation import Gallery, Scores, evaluate, similarity_rows
from .figures import MATCHES_SHOWN, Match, cmc_figure, matches_figure, spread_of_queries
from .model import FEATURES, ReidModel
from .processes import Process
from .recipes import Recipe


class Retrieval:
    """Decodes the test images at once, so that a bad one is found before training and not after."""

    def __init__(self, market: Market, recipe: Recipe, process: Process) -> None:
        self.recipe, self.process = recipe, process
        self.phase, self.queries = "query", market.query
        records = [record for record in market.gallery if record.identity != JUNK]  # junk never counts
        if recipe.max_batches:
            # A smaller gallery flatters the scores, so they get a phase that no real run shares.
            self.phase, self.queries = "trial_query", market.query[: recipe.max_batches * recipe.batch_size]
            wanted = {query.identity for query in self.queries}
            records = [record for record in records if record.identity in wanted]
        self.gallery = Gallery(records)
        self.query_pixels, self.gallery_pixels = market.decode(self.queries), market.decode(records)

    def search(self, model: ReidModel) -> tuple[Scores, np.ndarray, np.ndarray]:
        """The scores, the queries' features and the gallery's."""
        queries = self.embed(model, self.query_pixels, "queries")
        gallery = self.embed(model, self.gallery_pixels, "gallery")
        return evaluate(similarity_rows(queries, gallery), self.queries, self.gallery), queries, gallery

    @torch.no_grad()
    def embed(self, model: ReidModel, pixels: np.ndarray, title: str) -> np.ndarray:
        model.eval()
        process = self.process
        share = torch.from_numpy(pixels).tensor_split(process.ranks)[process.rank]
        features = torch.empty(len(share), FEATURES, device=process.device)
        size = self.recipe.batch_size
        for start in tqdm(range(0, len(share), size), title, leave=False, disable=process.rank > 0 or None):
            images = plain_input(share[start : start + size].to(process.device), self.recipe)
            with process.autocast():
                features[start : start + size] = model(images)[0] + model(images.flip(3))[0]
        return process.join(functional.normalize(features).cpu().numpy())

    def describe(self, scores: Scores) -> str:
        line = (
            "Rank-1 {rank1:.2%}, Rank-5 {rank5:.2%}, Rank-10 {rank10:.2%}, "
            "mAP {mAP:.2%} (trapezoid, as the original kit), {mAP_stepwise:.2%} (stepwise, as torchreid)"
        ).format(**scores.summary())
        scope = f"{len(scores.query):,} queries against {len(self.gallery_pixels):,} gallery images"
        if left_out := len(self.queries) - len(scores.query):
            scope += f", leaving out {left_out:,} whose identity is under no other camera"
        if self.recipe.max_batches:
            scope += " (a trial, not comparable with full scores)"
        return f"{scope}:\n{line}"

    def log(
        self, model: ReidModel, log: LossLogger, classes: dict[int, int], epoch: int, preview: bool
    ) -> Scores:
        scores, query_features, gallery_features = self.search(model)
        self.log_queries(log, scores, classes, preview)
        if self.process.rank == 0:
            for metric, value in scores.summary().items():
                log.add_scalar(f"{metric}/{self.phase}", value, epoch)
            rows = []
            for shown in spread_of_queries(scores):
                index = scores.query[shown]
                matches = self.top_matches(index, gallery_features @ query_features[index], preview)
                rows.append((scores.ap_trapezoid[shown], matches))
            log.add_figure(f"cmc/{self.phase}", cmc_figure(scores), epoch, close=False)
            log.add_figure(f"matches/{self.phase}", matches_figure(rows), epoch, close=False)
        return scores

    def log_queries(self, log: LossLogger, scores: Scores, classes: dict[int, int], preview: bool) -> None:
        """A query's loss is 1 − AP, and its prediction is the identity of the image ranked first."""
        losses, predictions = torch.zeros(len(self.queries)), torch.zeros(len(self.queries), dtype=torch.long)
        losses[scores.query] = torch.from_numpy(1 - scores.ap_trapezoid).float()
        predictions[scores.query] = torch.tensor(
            [classes[i] for i in self.gallery.identities[scores.nearest]]
        )
        targets = torch.tensor([classes[query.identity] for query in self.queries])
        results = TensorDataset(torch.from_numpy(self.query_pixels), losses, predictions, targets)
        share = scores.query[self.process.rank :: self.process.ranks].tolist()
        loader = DataLoader(results, batch_size=256, sampler=share)
        metadata = names_and_cameras(self.queries)
        for _, *batch in log.track(loader, self.phase, preview=preview, metadata=metadata, progress=False):
            log.add_batch(self.phase, *batch)

    def top_matches(self, index: int, similarities: np.ndarray, preview: bool) -> list[Match]:
        """The query, then its nearest gallery images. The pictures are private unless previews are wanted."""
        query, gallery = self.queries[index], self.gallery
        found = [
            Match(gallery.identities[i], gallery.cameras[i], self.gallery_pixels[i])
            for i in gallery.nearest(query, similarities, MATCHES_SHOWN)
        ]
        row = [Match(query.identity, query.camera, self.query_pixels[index]), *found]
        return row if preview else [match._replace(pixels=None) for match in row]

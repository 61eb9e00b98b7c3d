"""Giving each of a run's tags a metric and a phase, so that no two tags share both."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from tb_losscurves.format.spellings import TRAIN, VAL, Meaning, meaning, without_phase
from tb_losscurves.format.tags import LOSS
from tb_losscurves.reading.foreign.conventions import VALIDATION_PREFIXES
from tb_losscurves.reading.foreign.layout import Part

Name = tuple[str, str]
TagNames = Mapping[str, str | Name]

_OVERRIDE_COST = -100


class Source(NamedTuple):
    part: Part
    tag: str

    @property
    def full_tag(self) -> str:
        if not self.part.label:
            return self.tag
        return f"{self.tag}/{self.part.label}" if self.part.is_line else f"{self.part.label}/{self.tag}"


def parse_overrides(tags: TagNames | None) -> dict[str, Name]:
    """Accept `("loss", "val")` or `"loss/val"` for each tag."""
    overrides = {}
    for tag, name in (tags or {}).items():
        pair = tuple(name.rsplit("/", 1) if isinstance(name, str) else name)
        if len(pair) != 2 or not pair[0]:
            raise ValueError(f"The tag {tag!r} needs a metric and a phase, as in 'loss/val', not {name!r}.")
        overrides[tag] = pair[0], pair[1]
    return overrides


def name_sources(
    sources: Sequence[Source], reserved: Collection[Name], overrides: Mapping[str, Name]
) -> list[Name]:
    """One name for each source. `reserved` holds the names of a LossLogger's own curves."""
    own_phases = {phase for _, phase in reserved}
    chosen = [overrides.get(source.full_tag) or overrides.get(source.tag) for source in sources]
    claims = [
        Meaning(*name, _OVERRIDE_COST) if name else _claim(source, own_phases)
        for source, name in zip(sources, chosen, strict=True)
    ]
    # add_hparams' copy of a final value, logged at step 0, must not pass for the curve.
    with_curves = {
        claim.metric for source, claim in zip(sources, claims, strict=True) if not source.part.is_result
    }
    for index, (source, claim) in enumerate(zip(sources, claims, strict=True)):
        if source.part.is_result and claim.metric in with_curves and not chosen[index]:
            claims[index] = Meaning(source.full_tag, "", claim.cost)
    if not reserved:
        claims = _with_implied_phases(sources, claims)

    taken = set(reserved)
    names: dict[int, Name] = {}
    by_merit = sorted(range(len(sources)), key=lambda i: (claims[i].cost, sources[i].full_tag))
    for index in by_merit:
        if claims[index][:2] not in taken:
            names[index] = claims[index][:2]
            taken.add(names[index])
    for index in by_merit:
        if index not in names:
            source, phase = sources[index], claims[index].phase
            metric = (
                source.tag
                if (source.tag, phase) not in taken and not source.part.is_line
                else source.full_tag
            )
            while (metric, phase) in taken:
                metric += "'"
            names[index] = metric, phase
            taken.add(names[index])
    return [names[index] for index in range(len(sources))]


def _claim(source: Source, own_phases: Collection[str]) -> Meaning:
    part, tag = source
    metric, _, phase = tag.rpartition("/")
    if metric and phase in own_phases:
        return Meaning(metric, phase, 0)
    if not part.label and not part.phase:
        return meaning(tag)
    if part.is_line:
        claim = _line_claim(tag, part.label)
    else:
        claim = meaning(tag)
        # An estimator's `eval_noisy/` yields to its `eval/`.
        is_side_folder = bool(without_phase(part.label)[0])
        claim = claim._replace(cost=claim.cost + 20 * is_side_folder)
    return claim._replace(phase=part.phase or claim.phase)


def _line_claim(tag: str, key: str) -> Meaning:
    """`add_scalars("Loss", {"train": ...})`, or `add_scalars("any title", {"train_loss": ...})`."""
    whole, by_key = meaning(f"{tag}/{key}"), meaning(key)
    if by_key.phase and by_key.metric == LOSS:
        return by_key._replace(cost=whole.cost + 1)
    return whole


def _with_implied_phases(sources: Sequence[Source], claims: list[Meaning]) -> list[Meaning]:
    """A bare `loss` is the train loss, and so is a bare `acc` beside `val_acc`."""
    named = {claim[:2] for claim in claims if claim.phase}
    held_out = {metric for metric, phase in named if phase != TRAIN}
    tags = {source.tag for source in sources}
    prefixes = tuple(prefix for telling, prefix in VALIDATION_PREFIXES.items() if tags.intersection(telling))
    implied = []
    for source, claim in zip(sources, claims, strict=True):
        if not claim.phase and claim.cost != _OVERRIDE_COST:
            if source.tag.startswith(prefixes):
                claim = claim._replace(phase=VAL)
            elif (claim.metric == LOSS or claim.metric in held_out) and (claim.metric, TRAIN) not in named:
                claim = claim._replace(phase=TRAIN)
        implied.append(claim)
    return implied

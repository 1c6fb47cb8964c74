"""Makes one data set's rows from a spec's methods, with the studies behind them."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from gcm_ray.data.sources import FROM_NAMES
from gcm_ray.errors import SpecError, UserError, suggest
from gcm_ray.methods.adapting import check_takes_unlabelled
from gcm_ray.methods.identity import MethodId
from gcm_ray.spec.datasets import PlannedData
from gcm_ray.spec.entries import Combination, PartResult, Row, SplitResult, Study
from gcm_ray.spec.resolve import Located, resolve_space
from gcm_ray.spec.schema import MethodEntry, Spec
from gcm_ray.spec.space import Choice, Space


def rows_of(
    spec: Spec,
    data: PlannedData,
    trained: Mapping[str, MethodId],
    before: list[Located],
    after: Located,
) -> Iterator[Row]:
    """A method's own layer comes between those `before` and `after`."""
    located = [(f"methods.{index}.", entry) for index, entry in enumerate(spec.methods)]
    studies: dict[str, Study] = {}
    for prefix, entry in (each for each in located if each[1].name in trained):
        identity, layers = trained[entry.name], [*before, (prefix, entry), after]
        space = resolve_space(identity.load(), spec.recipe, data.values_of, layers)
        study = Study(data.entry.name, entry.name, identity, space, (), data.values_of)
        _check_batch(study, spec.resources.workers)
        _check_fits(prefix, spec, study, data)
        if spec.trials > 1 and (closed_form := _closed_form(spec, study)):
            known = (each.closed_form for each in studies.values() if each.closed_form)
            alike = (each for each in known if each.space == closed_form.space)
            study = replace(study, closed_form=next(alike, closed_form))
        studies[entry.name] = study
    for prefix, entry in located:
        if entry.name in studies:
            yield from _study_rows(spec, studies[entry.name], data)
        else:
            yield _combination(prefix, entry, data, studies)


def _our_name(spec: Spec, study: Study, ending: str) -> str:
    name = f"{study.name}: {ending}"
    if name.casefold() in (entry.name.casefold() for entry in spec.methods):
        raise SpecError("methods", f"{name!r} names a row of ours: rename yours")
    return name


def _closed_form(spec: Spec, study: Study) -> Study | None:
    space, identity = study.space, study.identity
    fixed = {name: value for name, value in space.base.items() if name not in space.dimensions}
    if not (method := identity.ours and identity.ours.closed_form(fixed)):
        return None
    base = {name: space.base[name] for name in method.params_type.model_fields}
    if not (dimensions := space.part(base).dimensions):
        return None
    return replace(
        study,
        name=_our_name(spec, study, "closed form"),
        identity=MethodId(identity.task, method.name, ours=method),
        space=Space(method.params_type, base, dimensions),
        is_closed_form=True,
    )


def _check_fits(prefix: str, spec: Spec, study: Study, data: PlannedData) -> None:
    """Refuses a method that, with any of its listed values, cannot run on this data as asked."""
    space = study.space
    listed = ((n, d.values) for n, d in space.dimensions.items() if isinstance(d, Choice))
    for choice in ({}, *({name: value} for name, values in listed for value in values)):
        params = space.params_type(**{**space.base, **choice})
        if params.conflict:
            raise SpecError(prefix.rstrip("."), params.conflict)
        if params.needs_texts and data.source.kind != FROM_NAMES:
            problem = f"{study.name} reads prompts, and {study.dataset!r} has none"
            raise SpecError(prefix.rstrip("."), f"{problem}: build that data set with --from-names")
        try:
            if spec.is_transductive:
                check_takes_unlabelled(study.method, params)
        except UserError as reason:
            problem = f"{study.name} cannot be transductive, since {reason}"
            raise SpecError(prefix.rstrip("."), f"{problem}: leave it out") from None


def _check_batch(study: Study, workers: int) -> None:
    searched = study.space.dimensions.get("batch_size")
    sizes = searched.values if searched else [study.space.base.get("batch_size", workers)]
    if (smallest := min(map(int, sizes))) < workers:
        problem = f"{workers} workers cannot share {study.name}'s batch of {smallest}"
        raise SpecError("resources.workers", f"{problem}: use fewer, or raise batch_size")


def _study_rows(spec: Spec, study: Study, data: PlannedData) -> Iterator[Row]:
    """Yields the study's own row, then those of its parts: each for every class split."""
    splits: list[dict[str, Any]] = [
        {"study": replace(study, seen=split.seen), "class_split": index, "split": split}
        for index, split in enumerate(data.splits)
    ]
    yield from (SplitResult(study.dataset, study.name, **each) for each in splits)
    if not splits:
        yield study
        splits = [{"study": study}]
    if study.identity.has_counterfactuals:
        name = _our_name(spec, study, "without counterfactuals")
        yield from (PartResult(study.dataset, name, **each, role="without") for each in splits)
    if study.method.alone and data.splits:
        name = _our_name(spec, study, f"{study.method.alone} alone")
        yield from (PartResult(study.dataset, name, **each, role="alone") for each in splits)


def _combination(
    prefix: str, entry: MethodEntry, data: PlannedData, studies: dict[str, Study]
) -> Combination:
    if data.splits:
        raise SpecError(prefix.rstrip("."), "only zero-shot entries combine: remove this one")
    if entry.method or entry.source or entry.params or entry.search or entry.ranges:
        raise SpecError(
            prefix.rstrip("."),
            "`gate` and `stage_two` here combine two other entries, which leaves nothing to "
            "train. To choose a method's own gate, put `gate` under `params`",
        )
    names = {"gate": entry.gate or "", "stage_two": entry.stage_two or ""}
    for role in (role for role, name in names.items() if name not in studies):
        fix = suggest(names[role], studies) if studies else "add the entries to combine"
        raise SpecError(prefix + role, f"must name an entry of `methods` that trains: {fix}")
    return Combination(data.entry.name, entry.name, *(studies[name] for name in names.values()))

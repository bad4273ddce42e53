"""Telling where the variant's own code makes its error."""

import collections
from collections.abc import Iterable, Iterator

from ...core.account import first_few
from ...core.results import Result
from ...core.sites import OPTIMIZER, Site, common_module, nearest_module
from .fault_search import Culprit, FaultSearch
from .places import MOST_SHOWN, THE_OPTIMIZER, Place, answer, name_of_place, quoted_line
from .tape import ENTERS, Entry, sample_distance

MOST_PLOTTED = 400


def working(region: list[Entry]) -> list[Entry]:
    """One entry for each call of an operator."""
    return list({entry.key[:4]: entry for entry in region if not entry.is_border}.values())


def makes_values(entry: Entry) -> bool:
    return entry.computes and entry.operator != "clone" and "empty" not in entry.operator


def beyond(ours: list[Entry], theirs: list[Entry]) -> list[Entry]:
    """The calls that one region has more of, less its views and copies if it has others."""
    left, found = collections.Counter(entry.operator for entry in theirs), []
    for entry in reversed(ours):
        left[entry.operator] -= 1
        found += [entry] if left[entry.operator] < 0 else []
    return list(filter(makes_values, found[::-1])) or found[::-1]


def listed(region: Iterable[Entry]) -> str:
    return first_few(list(dict.fromkeys(entry.operator for entry in region)))


def other_arguments(ours: list[Entry], theirs: list[Entry]) -> Iterator[tuple[Entry, str]]:
    """For two regions with the same operators."""
    ordered = (sorted(region, key=lambda entry: entry.operator) for region in (ours, theirs))
    for one, other in zip(*ordered, strict=True):
        for name, value in one.constants.items():
            if (usual := other.constants.get(name, value)) != value:
                yield one, f"{one.operator} has {name}={value:.60} for the baseline's {usual:.60}"


def reshape_for_a_view(ours: list[Entry], theirs: list[Entry]) -> tuple[Site, str] | None:
    """A reshape keeps the baseline's values in their order, so its mistake shows only later."""
    views = ([entry for entry in region if not entry.computes] for region in (theirs, ours))
    omitted = [e for e in beyond(*views) if e.operator in ("transpose", "permute")]
    inside = {entry.site for entry in ours if entry.computes}
    sites = [site for e in ours for p in e.parents if p.value for site in p.reshaped]
    earlier = [site for site in sites if site not in inside]
    return (earlier[-1], listed(omitted)) if omitted and earlier else None


def lines_through(sites: list[Site]) -> list[Site]:
    """They, and the lines that lie between them in each file."""
    numbers = collections.defaultdict(list)
    for site in filter(lambda site: site.number, sites):
        numbers[site.file].append(site.number)
    found = (Site("", k, n) for k, own in numbers.items() for n in range(min(own), max(own) + 1))
    return [site for site in found if site.line]


def span_of(sites: list[Site]) -> Place:
    """Empty for a single line."""
    lines = list({site[1:3]: site for site in sites if site.number}.values())
    if len(lines) < 2:
        return Place()
    quoted = [f"{site.source}: {site.line}" for site in lines]
    quoted[MOST_SHOWN:-1] = ["..."] if quoted[MOST_SHOWN:-1] else []
    return Place(span=f"{lines[0].source} to {lines[-1].source}", lines=quoted)


def describe_culprit(culprit: Culprit, classes: dict[str, str]) -> Place:
    end, ours, theirs = culprit.end, working(culprit.ours), working(culprit.theirs)
    added, omitted = beyond(ours, theirs), beyond(theirs, ours)
    # A wrong view is made before the operator that reads it makes views and copies of its own.
    guilty = added[0] if added and not makes_values(added[0]) else (added or ours or [end])[-1]
    where, site = common_module(entry.site.module for entry in ours or [end]), guilty.site
    operator = guilty.operator if ours else ""
    if added and omitted:
        told = f"it runs {listed(added)} for the baseline's {listed(omitted)}"
    elif added:
        told, where = f"it also runs {listed(added)}", common_module(e.site.module for e in added)
    elif omitted:
        told, operator = f"it leaves out the baseline's {listed(omitted)}", omitted[0].operator
        there = omitted[0].site
        told += f" in {there.module}" if there.module and there.module not in classes else ""
        told += f", at {there.source}" if there.source and not there.module else ""
        told += f", for {theirs[-1].weight}" if theirs[-1].weight and not end.weight else ""
        where = nearest_module(common_module(entry.site.module for entry in omitted), classes)
        site = site if site.module == where else site._replace(file="")
    elif ours:
        told = f"it runs {listed(ours)} as the baseline does, but on other tensors or weights"
        if changed := next(other_arguments(ours, theirs), None):
            site, operator, told = changed[0].site, changed[0].operator, changed[1]
    else:
        told = f"it gives {end.key[0]} another input" if end.operator == ENTERS else ""
        told = told or "it returns another of its values"
    if reshape := reshape_for_a_view(ours, theirs):
        site, view = reshape
        where, operator, added = common_module([where, site.module]), "view", []
        told = f"it only reshapes a value, where the baseline also runs {view}"
    is_update = site.file == OPTIMIZER
    told = f"for {end.weight}, {told}" if end.weight else told
    place = Place(
        where=where,
        kind=THE_OPTIMIZER if is_update else classes.get(where, "") if where else "",
        line=site.line,
        source=site.source,
        operator=operator,
        backward=end.site.is_backward,
        error=end.error,
        told=told,
    )
    if unseen := [entry for entry in ours if entry.unseen_since]:
        ends = [end for entry in unseen for end in (entry.unseen_since, entry.site) if end]
        told = "part of it is done outside of torch, and could not be seen"
        span = span_of(lines_through([*ends, *(entry.site for entry in added)]))
        place |= Place(told=told, unseen=True, operator="") | span
        return place | (Place(line="", source="") if span else Place())
    return place | span_of([entry.site for entry in added])


def errors_along(search: FaultSearch) -> list[tuple[str, float]]:
    """What each module or line gave, inherited errors and all, against the baseline's."""
    run, found = search.first.run, dict[str, float]()
    for entry in run.entries:
        theirs = search.chosen.get(entry.key) or run.baseline.by_key.get(entry.key)
        if entry.sample is None or entry.operator == ENTERS:
            continue
        if entry.value or (theirs and theirs.sample is not None and theirs.count == entry.count):
            label = entry.site.module or entry.site.source or entry.operator
            label += ", backward" if entry.site.is_backward else ""
            if entry.value or not theirs or theirs.sample is None:
                found[label] = max(entry.error, found.get(label, 0) if entry.is_border else 0)
            else:
                found[label] = sample_distance(entry.sample, theirs.sample)
    return [(k, float(f"{error:.3g}")) for k, error in found.items()][:MOST_PLOTTED]


def guess_of(search: FaultSearch) -> tuple[list[Culprit], str]:
    """And why it is no more."""
    last = search.last
    if search.subject.agrees(last.seen):
        run = search.first.run
        rounded = sorted((e for e in run.entries if e.value and e.error), key=lambda e: -e.error)
        if not rounded:
            return [], "it agrees while it is watched, as when its own code compiles"
        doubt = "no one place makes more than rounding does; these add the most"
        return [Culprit([entry], [entry]) for entry in rounded[:MOST_SHOWN]], doubt
    doubt = "no value was found whose replacement mends it"
    if ours_theirs := next(last.pairs(), None):
        return [last.culprit(*ours_theirs)], doubt
    if last.ours or last.theirs:
        return [Culprit(last.ours[:1] or last.run.entries[-1:], last.theirs[:1])], doubt
    return [], "all its values are the baseline's; it differs in what it returns, or in what form"


def sentence_for(place: Place, more: int) -> str:
    name = f"the backward of {name_of_place(place)}" if place.get("backward") else ""
    return f"made in {name or name_of_place(place)}" + (f", and {more} more" if more else "")


def report_places(
    result: Result, places: list[Place], doubt: str | None, words: str, proof: str
) -> None:
    details = [f"with {words}:"] if words else []
    for place in places[:MOST_SHOWN]:
        error = f"; {place['error']:.2g} off" if place.get("error") else ""
        details += [f"{sentence_for(place, 0)}: {place['told']}{error}", *quoted_line(place)]
    if len(places) > MOST_SHOWN:
        details.append(f"and in {first_few([name_of_place(p) for p in places[MOST_SHOWN:]])}")
    sentence = sentence_for(places[0], len(places) - 1) if places else ""
    answer(result, sentence, places, doubt, details if doubt or not proof else [*details, proof])


def report_search(result: Result, search: FaultSearch) -> None:
    guesses, doubt = ([], None) if search.is_confirmed else guess_of(search)
    places: dict[object, Place] = {}
    for culprit in filter(lambda culprit: culprit.ours, [*search.culprits, *guesses]):
        place = describe_culprit(culprit, search.last.run.classes)
        is_update = bool(culprit.end.weight)
        key = (
            culprit.end.origin
            if is_update
            else (place["where"], place.get("span", place["source"]))
        )
        places.setdefault((key, place["backward"]), place)
    proof = "with the baseline's values there, the variant agrees"
    report_places(result, list(places.values()), doubt, search.subject.words, proof)
    result.metrics = {**result.metrics, "errors": errors_along(search)}

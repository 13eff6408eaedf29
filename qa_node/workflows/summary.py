"""`summary`: write what may be sent to a consortium, from results folders and from other sites' summaries."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from qa_node.cohort.accuracy import FIGURE_TITLES
from qa_node.cohort.audit import site_pseudonym
from qa_node.cohort.protocol import PARAMETERS
from qa_node.cohort.sampling import Study
from qa_node.cohort.summary import FORMAT, SMALL_SITES, SharedSite, Summary, figures_of, is_group, joined
from qa_node.cohort.trends import CHARTED, MIN_GROUP
from qa_node.errors import UsageError
from qa_node.quality.catalogue import MEASUREMENTS
from qa_node.reports.output import RESULTS
from qa_node.reports.printing import render
from qa_node.runtime.files import replace_file
from qa_node.runtime.folders import check_inputs, make_folder
from qa_node.runtime.formats import refuse_later_format
from qa_node.runtime.groups import grouped
from qa_node.runtime.user_tables import MAX_BYTES
from qa_node.workflows.results_folder import read_results, settings_used
from qa_node.workflows.validate import FIGURES

FILE, PAGE = "summary.json", "summary.html"


def summarise(inputs: Sequence[Path], out: Path) -> Summary:
    """Writes summary.json and summary.html into `out`. Each input is a results folder, or an earlier summary."""
    check_inputs(inputs, None)
    sites: list[SharedSite] = []
    for path in inputs:
        is_summary = path.is_file() or ((path / FILE).exists() and not (path / RESULTS).exists())
        sites += _read_summary(path if path.is_file() else path / FILE).sites if is_summary else _sites_in(path)
    summary = joined(sites)
    replace_file(make_folder(out) / FILE, summary.model_dump_json(indent=1))
    words = {"measurements": MEASUREMENTS, "parameters": PARAMETERS, "charted": CHARTED, "figures": FIGURE_TITLES}
    replace_file(out / PAGE, render("summary.html", summary=summary, **words))
    return summary


def _read_summary(path: Path) -> Summary:
    if path.stat().st_size > MAX_BYTES:
        raise UsageError(f"{path} is larger than the limit of {MAX_BYTES // 2**20} MiB")
    try:
        content = json.loads(path.read_bytes())
        if isinstance(content["sites"], list) and isinstance(content["studies"], int):
            refuse_later_format(path, content["format"], FORMAT)
        return Summary.model_validate(content)
    except (ValueError, KeyError, TypeError):
        raise UsageError(f"{path} is no summary.json, or it is damaged; name one, or a results folder") from None


def _sites_in(folder: Path) -> Iterator[SharedSite]:
    """A site with very few patients may be one's folder, so such sites are joined and lose their names."""
    results, used = read_results(folder), settings_used(folder)
    by_site = grouped(results["studies"], lambda study: study["site"])
    small = [study for studies in by_site.values() if not is_group(studies) for study in studies]
    of_the_folder = {
        "version": used["version"],
        "digest": results["model"]["digest"],
        "profile": used["profile_name"] or "default",
        "limits": {name: limit["major"] for name, limit in used["limits"].items()},
        "validation": _validation(folder, results["model"]["digest"]),
    }
    personal = by_site if used["personal_sites"] is None else used["personal_sites"]  # None: any site may be
    names = {site: site_pseudonym(site) if site in personal else site for site in by_site}
    large = sorted((site for site in by_site if is_group(by_site[site])), key=lambda site: names[site].casefold())
    for site in large:
        scanners = list(_scanners(results, site, by_site[site]))
        yield SharedSite(site=names[site], scanners=scanners, **figures_of(by_site[site]), **of_the_folder)
    if small:
        # The name tells them from another folder's small sites, which may have the same few figures.
        name = f"{SMALL_SITES} beside {names[large[0]]}" if large else SMALL_SITES
        yield SharedSite(site=name, scanners=[], **figures_of(small), **of_the_folder)


def _scanners(results: Mapping[str, Any], site: str, studies: Sequence[Study]) -> Iterator[dict[str, Any]]:
    dated = grouped(
        (each for each in studies if each["date"]), lambda each: (each["scanner"] or "", each["coil"] or "")
    )
    own = [each for each in results["scanners"] if each["site"] == site and each["studies"] >= MIN_GROUP]
    own = [each for each in own if is_group(dated[each["scanner"], each["coil"]])]
    names = list(dict.fromkeys(each["scanner"] for each in own))
    for scanner in own:
        trends = [
            trend | {"since": trend["since"][:7]}
            for trend in results["trends"]
            if all(trend[key] == scanner[key] for key in ("site", "scanner", "coil"))
        ]
        name = f"{scanner['model'] or 'Scanner'} ({names.index(scanner['scanner']) + 1})"
        yield scanner | {"scanner": name, "trends": trends}


def _validation(folder: Path, digest: str) -> dict[str, Any] | None:
    """Returns validation.json, unless it is about another model or very few studies."""
    if not (folder / FIGURES).exists():
        return None
    try:
        validation = json.loads((folder / FIGURES).read_bytes())
        return validation if validation["model"]["digest"] == digest and validation["rated"] >= MIN_GROUP else None
    except (ValueError, KeyError, TypeError):
        raise UsageError(f"{folder / FIGURES} is damaged; run `validate` again") from None

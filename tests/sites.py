"""Ways to pick call sites out of a JSON report."""

FIGURES = ["allocations", "allocated_bytes", "live_blocks", "live_bytes"]


def functions(site):
    return [frame["function"] for frame in site["frames"]]


def of_size(process, size):
    """The one site whose blocks all have this size."""
    [site] = [site for site in process["sites"]
              if site["allocated_bytes"] == size * site["allocations"] > 0]
    return site


def under(process, function):
    """The sites whose stacks pass through a function, named without its parameters."""
    sites = [site for site in process["sites"]
             if any((name or "").split("(")[0] == function for name in functions(site))]
    assert sites, f"no site under {function}"
    return sites


def total(sites, figure):
    return sum(site[figure] for site in sites)


def assert_sites_add_up(process):
    for figure in FIGURES:
        assert total(process["sites"], figure) == process["totals"][figure], figure

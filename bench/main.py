"""Measures Partwise. Start it with bench/run."""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

import files
import full_size
import in_step
import kills
import logic
import store_costs
import versus
import waiting

USUAL: dict[str, Callable[[int], float | None]] = {
    "access-postgres": partial(versus.access, mysql=False),
    "access-mariadb": partial(versus.access, mysql=True),
    "loans": versus.loans,
    "copy": versus.copy,
    "dispatch": versus.dispatch,
    "kills": kills.kills,
    "delete": versus.delete,
    "expressions": logic.expressions,
    "java": logic.java,
    "formats": files.formats,
    "export": files.export,
    "bucket": files.bucket,
    "create": in_step.create,
    "verify": in_step.verify,
    "move": in_step.move,
    "since": in_step.since,
    "tenants": in_step.tenants,
    "http": waiting.http,
    "scaling": waiting.scaling,
    "straggler": waiting.straggler,
    "turns": waiting.turns,
    "backfill": waiting.backfill,
    "store": store_costs.costs,
}
LARGE = {
    "full-access": full_size.access,
    "full-loans": full_size.loans,
    "full-groups": full_size.groups,
    "full-merge": full_size.merge,
    "full-partitions": full_size.partitions,
}


def chart(ratios: dict[str, float]) -> str:
    """A bar for each ratio, against a line where the peer stands."""
    left, height, scale = 130, len(ratios) * 30 + 30, 400 / max(1, *ratios.values())
    parts = [f'<rect width="600" height="{height}" fill="#fff"/>']
    for row, (name, value) in enumerate(ratios.items()):
        top = 28 + row * 30
        parts.append(f'<text x="{left - 8}" y="{top + 15}" text-anchor="end">{name}</text>')
        parts.append(
            f'<rect x="{left}" y="{top}" width="{value * scale:.0f}" height="20" fill="{"#2f9e69" if value <= 1 else "#c98a12"}"/>'
        )
        parts.append(f'<text x="{left + 6}" y="{top + 15}" fill="#fff">{value:.2f}</text>')
    parts.append(f'<path d="M{left + scale:.0f} 22V{height}" stroke="#333" stroke-dasharray="4"/>')
    parts.append(f'<text x="{left + scale:.0f}" y="16" text-anchor="middle">time of the fastest peer</text>')
    start = f'<svg xmlns="http://www.w3.org/2000/svg" width="600" height="{height}" font-family="sans-serif" font-size="13">'
    return "\n".join([start, *parts, "</svg>\n"])


def main() -> None:
    workloads = {**USUAL, **LARGE}
    parser = argparse.ArgumentParser(prog="bench/run")
    parser.add_argument(
        "names", nargs="*", metavar="WORKLOAD", help=f"{', '.join(workloads)}; default: all but full-*"
    )
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--chart", type=Path, help="write the ratios here, as SVG")
    args = parser.parse_args()
    if unknown := set(args.names) - set(workloads):
        parser.error(f"no such workload: {', '.join(unknown)}")
    ratios = {}
    for name in args.names or USUAL:
        print(name, flush=True)
        if value := workloads[name](args.rounds):
            ratios[name] = value
    if args.chart:
        args.chart.write_text(chart(ratios))


if __name__ == "__main__":
    main()

"""Shuffle-bound jobs on stock Spark, Comet and Ebbtide, in turn, warm, with answers checked."""

from __future__ import annotations

import argparse
import os
import re
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import geometric_mean, median
from typing import TYPE_CHECKING

from harness import answers, markdown, settings
from harness.application import Application, Cost
from harness.balloon import balloon
from harness.driver import launch
from harness.release import MINORS, Release
from suites.setups import COMET_MINOR, STOCK, Setup, setups
from suites.workloads import Exchange, Group, Source, Workload, groups

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

EXECUTORS = 2
# A reducer runs anywhere at once, but a map waits for the executor that holds its input in memory:
# sending that input to the other one costs more than the shuffle does.
LOCALITY = {"spark.shuffle.reduceLocality.enabled": "false", "spark.locality.wait.node": "0"}
# Untimed: it takes thousands of tasks before the JVM has compiled Spark's code for running one.
WARM_UP = Exchange(Source("id AS key", 100_000, held=False), repeats=10)


@dataclass(frozen=True)
class Figures:
    """Medians over the runs. `spread` is the range of the task times, as a share of the median."""

    task_s: float
    cpu_s: float
    wall_s: float
    size: float
    spread: float

    @classmethod
    def of(cls, costs: list[Cost]) -> Figures:
        times = [cost.task_s for cost in costs]
        return cls(
            median(times),
            median(cost.cpu_s for cost in costs),
            median(cost.wall_s for cost in costs),
            median(cost.shuffle_bytes for cost in costs),
            (max(times) - min(times)) / median(times),
        )


Results = dict[str, dict[str, Figures]]


def measure(
    apps: dict[str, Application], workload: Workload, options: argparse.Namespace
) -> dict[str, Figures]:
    """The checking run is the first warm-up. The set-up that goes first changes each round."""
    checked = {}
    for name, app in apps.items():
        app.run(workload.prepare)
        checked[name] = app.run(workload.check)
        app.drop_shuffles()
    require_agreement(checked)
    costs: dict[str, list[Cost]] = {name: [] for name in apps}
    for turn in range(options.warmups - 1 + options.runs):
        names = list(apps)
        results = {}
        for name in names[turn % len(names) :] + names[: turn % len(names)]:
            results[name], cost = apps[name].measure(workload.run)
            costs[name].append(cost)
            apps[name].drop_shuffles()
        require_agreement(results)
    return {name: Figures.of(each[-options.runs :]) for name, each in costs.items()}


def require_agreement(results: dict[str, answers.Rows]) -> None:
    (reference, expected), *others = results.items()
    for name, rows in others:
        if difference := answers.difference(rows, expected):
            raise SystemExit(f"{name} disagrees with {reference}: {difference}")


def comet_operators(spark: SparkSession, workload: Exchange) -> str:
    plan = workload.plan(spark)._jdf.queryExecution().executedPlan().toString()
    return ", ".join(sorted(set(re.findall(r"\bComet[A-Z]\w+", plan)))) or "none"


def release_input(spark: SparkSession) -> None:
    for rdd in spark._jsc.getPersistentRDDs().values():
        rdd.unpersist(True)


def run_group(group: Group, chosen: dict[str, Setup], options: argparse.Namespace) -> Results:
    release = Release(options.spark)
    cluster = settings.cluster(EXECUTORS, options.cores, options.memory_mib)
    shared = cluster | LOCALITY | group.conf | dict(options.conf)
    results = {}
    with ExitStack() as stack:
        apps = {
            name: stack.enter_context(launch(release, shared | setup.conf, setup.jars(release)))
            for name, setup in chosen.items()
        }
        for app in apps.values():
            app.await_executors(EXECUTORS)
            app.run(WARM_UP.prepare)
            app.run(WARM_UP.run)
            app.drop_shuffles()
        if group.page_cache_mib:
            stack.enter_context(balloon(group.page_cache_mib))
        for title, workload in group.workloads.items():
            results[title] = measure(apps, workload, options)
            times = (f"{name} {each.task_s:.2f} s" for name, each in results[title].items())
            print(f"{title}: {', '.join(times)}", file=sys.stderr)
            for name, app in apps.items():
                if name.startswith("comet") and isinstance(workload, Exchange):
                    print(f"- {name}'s operators in {title}: {app.run(comet_operators, workload)}")
                app.run(release_input)
        for name in filter(lambda name: name.startswith("ebbtide"), apps):
            fullest = max(apps[name].report()["executors"], key=lambda each: each["memory_peak"])
            peak, limit = (markdown.mib(fullest[f"memory_{each}"]) for each in ("peak", "limit"))
            print(f"- {name}: I/O by {fullest['io']}, native memory at most {peak} of {limit} MiB")
    return results


def baseline(figures: dict[str, Figures]) -> Figures:
    """The faster stock set-up, or else the first."""
    candidates = [figures[name] for name in STOCK if name in figures] or list(figures.values())[:1]
    return min(candidates, key=lambda each: each.task_s)


def detail(results: Results) -> str:
    header = ["Workload", "Set-up", "Task s", "Spread", "CPU s", "Wall s", "MiB"]
    rows = (
        [
            title,
            name,
            f"{each.task_s:.2f}",
            f"{each.spread:.0%}",
            f"{each.cpu_s:.2f}",
            f"{each.wall_s:.2f}",
            markdown.mib(each.size),
            f"{baseline(figures).task_s / each.task_s:.2f}x",
            f"{baseline(figures).cpu_s / each.cpu_s:.2f}x",
        ]
        for title, figures in results.items()
        for name, each in figures.items()
    )
    return markdown.table([*header, "Task gain", "CPU gain"], rows, labels=2)


def summary(results: Results, names: list[str]) -> str:
    def row(name: str) -> list[str]:
        pairs = [(baseline(figures), figures[name]) for figures in results.values()]
        gains = [base.task_s / own.task_s for base, own in pairs]
        total = sum(base.task_s for base, _ in pairs) / sum(own.task_s for _, own in pairs)
        cpu = geometric_mean(base.cpu_s / own.cpu_s for base, own in pairs)
        first = sum(figures[names[0]].size for figures in results.values())
        size = sum(own.size for _, own in pairs) / first
        factors = (geometric_mean(gains), min(gains), total, cpu)
        return [name, *(f"{factor:.2f}x" for factor in factors), f"{size:.2f}"]

    gains = ["Task gain, geomean", "Least", "Of the total", "CPU gain, geomean"]
    return markdown.table(["Set-up", *gains, f"Bytes / {names[0]}'s"], map(row, names))


def chart(results: Results, name: str) -> str:
    gains = {title: baseline(each).task_s / each[name].task_s for title, each in results.items()}
    return markdown.bars(f"Gain in task time of {name}", gains)


def parse(known: dict[str, Setup]) -> argparse.Namespace:
    listing = [f"  {name}: {' '.join(group.workloads)}" for name, group in groups(1).items()]
    engines = [f"  {name}: {setup.description}" for name, setup in known.items()]
    parser = argparse.ArgumentParser(
        "scripts/bench spark",
        description=__doc__,
        epilog="\n".join(["groups and their workloads:", *listing, "", "set-ups:", *engines]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("names", nargs="*", default=["repartition"], help="groups, workloads, or all")
    add("--setups", nargs="+", choices=known, default=["stock", "ebbtide"], metavar="SETUP")
    add("--spark", choices=MINORS, default="4.3", help=f"Comet needs {COMET_MINOR}")
    add("--size", type=float, default=1, help="scales every input; 1 is TPC-H's SF1")
    add("--runs", type=int, default=3, help="timed runs of each workload and set-up")
    add("--warmups", type=int, default=2, help="runs before those")
    add("--cores", type=int, default=max(1, (os.cpu_count() or 1) // EXECUTORS))
    add("--memory-mib", type=int, default=3072, help="the heap of each of the two executors")
    add("--conf", action="append", default=[], type=lambda pair: pair.partition("=")[::2])
    options = parser.parse_args()
    names = {"all", *groups(1), *(name for each in groups(1).values() for name in each.workloads)}
    if unknown := set(options.names) - names:
        parser.error(f"no such group or workload: {', '.join(sorted(unknown))}")
    if min(options.runs, options.warmups) < 1 or options.size <= 0:
        parser.error("--runs, --warmups and --size must be positive")
    if options.spark != COMET_MINOR and any("comet" in name for name in options.setups):
        parser.error(f"Comet is compared on --spark {COMET_MINOR}")
    return options


def main() -> None:
    with tempfile.TemporaryDirectory(prefix="store-") as store:
        known = setups(Path(store))
        options = parse(known)
        chosen = {name: known[name] for name in options.setups}
        print(
            f"Spark {Release(options.spark).version}, {EXECUTORS} executors x {options.cores} "
            f"cores, size {options.size:g}, medians of {options.runs} runs. "
            "Gains are over the faster stock set-up."
        )
        for title, group in groups(options.size).items():
            workloads = {
                name: workload
                for name, workload in group.workloads.items()
                if {"all", title, name} & set(options.names)
            }
            if workloads:
                print(f"\n### {title}\n")
                results = run_group(replace(group, workloads=workloads), chosen, options)
                print(f"\n{detail(results)}\n\n{summary(results, list(chosen))}")
                print(f"\n{chart(results, options.setups[-1])}", flush=True)


if __name__ == "__main__":
    main()

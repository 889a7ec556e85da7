"""TPC-DS on stock Spark and under each way of routing stages, on a store with real latency.

The ways of routing are settings of the session, and take turns at each query on one cluster, so all
are equally warm. Stock Spark has a cluster of its own. Every timed run has its answer checked.
"""

import argparse
import json
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from statistics import median

from harness import answers, markdown, settings, stores, tpcds
from harness.answers import Rows
from harness.application import Application
from harness.driver import launch
from harness.release import MINORS, Release
from harness.settings import Conf

STOCK, ROUTED = "stock", "per-stage"
SETUPS = (ROUTED, "all-local", "all-store", STOCK)
CLUSTER = settings.cluster(memory_mib=1280) | {"spark.locality.wait": "0"}
# Untimed: it loads the classes of scans, joins and shuffles, and the store's client.
WARM_UP = """SELECT /*+ MERGE(item) */ i_category, count(DISTINCT sr_ticket_number)
    FROM store_returns JOIN item ON sr_item_sk = i_item_sk GROUP BY 1 ORDER BY 2"""
IDLE_TIMEOUT_S = 5
REPORT_LAG_S = 1.2


@dataclass(frozen=True)
class Run:
    query: str
    setup: str
    wall_s: float
    task_s: float
    shuffles: int
    routed_to_store: int
    uploaded_bytes: int
    wrong: str | None


def routing(setup: str, threshold: str) -> Conf:
    """Sets every key, so that nothing stays from the turn before."""
    to_store = setup == "all-store"
    switches = {"enabled": setup != "all-local", "writeThrough": to_store}
    values = {key: str(value).lower() for key, value in switches.items()} | {"threshold": threshold}
    level = {"spark.sql.rsm.decisionlayer.enabled.level": "none" if to_store else "stage"}
    return settings.remote(values) | level


def conf_of(setup: str, store: stores.Store, threshold: str) -> Conf:
    if setup == STOCK:
        return CLUSTER
    ebbtide = settings.ebbtide(store.url) | store.conf | settings.SHUFFLE_WRITE
    return CLUSTER | ebbtide | routing(setup, threshold)


@contextmanager
def warm_cluster(options: argparse.Namespace, conf: Conf) -> Iterator[Application]:
    with launch(Release(options.spark), conf) as app:
        app.run(tpcds.register, tpcds.tables(options.scale))
        app.run(answers.collect, WARM_UP)
        app.drop_shuffles()
        yield app


def run_query(
    apps: dict[str, Application], name: str, text: str, options: argparse.Namespace
) -> list[Run]:
    """One turn for each set-up. Without stock among them, its cached answer is the reference."""
    # A first run is mostly the compiling of the query's code.
    for app in list(dict.fromkeys(apps.values())) * options.warmups:
        app.run(answers.collect, text)
        app.drop_shuffles()
    turns = {}
    for setup, app in apps.items():
        if setup != STOCK:
            app.set(routing(setup, options.threshold))
        known = len(app.events().routes)
        rows, cost = app.measure(answers.collect, text)
        routes = {event["shuffleId"]: event["route"] for event in app.events().routes[known:]}
        # So that no upload runs on into the next set-up's turn.
        app.drop_shuffles()
        turns[setup] = rows, cost, routes
    time.sleep(REPORT_LAG_S)
    if STOCK in turns:
        expected = turns[STOCK][0]
    else:
        expected = tpcds.answers(Release(options.spark), options.scale, {name: text})[name]
    uploaded = {
        shuffle["id"]: shuffle["traffic"]["uploaded_bytes"]
        for app in {app for setup, app in apps.items() if setup != STOCK}
        for shuffle in app.report()["shuffles"]
    }
    return [
        Run(
            name,
            setup,
            cost.wall_s,
            cost.task_s,
            len(routes),
            list(routes.values()).count("store"),
            sum(uploaded[shuffle] for shuffle in routes),
            tpcds.difference(apps[setup], options.scale, text, rows, expected),
        )
        for setup, (rows, cost, routes) in turns.items()
    ]


def load(results: Path, signature: dict[str, object]) -> list[Run]:
    """The runs that earlier commands with the same options left in `results`."""
    if not results.exists():
        results.write_text(json.dumps(signature) + "\n")
    header, *lines = map(json.loads, results.read_text().splitlines())
    if header != signature:
        sys.exit(f"{results} holds runs with other options: {header}")
    return [Run(**line) for line in lines]


def compare(options: argparse.Namespace, store: stores.Store, results: Path) -> bool:
    deadline = time.monotonic() + options.minutes * 60
    setups = [setup for setup in SETUPS if setup in options.setups]
    signature = {key: getattr(options, key) for key in ("spark", "scale", "threshold", "warmups")}
    runs = load(results, signature | {"setups": setups})
    done = {run.query for run in runs}
    pending = {name: text for name, text in options.texts.items() if name not in done}
    with ExitStack() as stack:

        @cache
        def cluster(kind: str) -> Application:
            conf = conf_of(kind, store, options.threshold)
            return stack.enter_context(warm_cluster(options, conf))

        apps = {setup: cluster(STOCK if setup == STOCK else ROUTED) for setup in setups if pending}
        for name, text in pending.items():
            # A later turn finds more of the query's code compiled.
            last = next(iter(apps))
            apps[last] = apps.pop(last)
            turns = run_query(apps, name, text, options)
            runs += turns
            with results.open("a") as file:
                file.write("".join(json.dumps(asdict(run)) + "\n" for run in turns))
            times = (f"{run.setup} {run.wall_s:.1f} s{' WRONG' * bool(run.wrong)}" for run in turns)
            print(f"{name}: {', '.join(times)}", file=sys.stderr)
            if time.monotonic() > deadline:
                break
    runs = [run for run in runs if run.query in options.texts]
    print(
        f"\nTPC-DS at scale {options.scale:g} on Spark {Release(options.spark).version},", end=" "
    )
    print(f"{len(runs) // len(setups)} of {len(options.texts)} queries:\n")
    summarise({setup: [run for run in runs if run.setup == setup] for setup in setups})
    return not any(run.wrong for run in runs)


def summarise(runs: dict[str, list[Run]]) -> None:
    totals = [
        [
            setup,
            f"{sum(run.wall_s for run in own):.1f}",
            f"{sum(run.task_s for run in own):.1f}",
            f"{sum(run.routed_to_store for run in own)} of {sum(run.shuffles for run in own)}",
            markdown.mib(sum(run.uploaded_bytes for run in own)),
            sum(bool(run.wrong) for run in own),
        ]
        for setup, own in runs.items()
    ]
    header = ["Set-up", "Wall s", "Task s", "Shuffles to the store", "Uploaded MiB", "Wrong"]
    print(markdown.table(header, totals))
    routed = runs.get(ROUTED, [])
    gains = [gain(setup, routed, own) for setup, own in runs.items() if routed and setup != ROUTED]
    if gains:
        print("\nWall time that per-stage routing saves:\n")
        print(markdown.table(["Against", "Total", "Median", "Best", "Worst"], gains))
    if small := [run for run in routed if not run.routed_to_store]:
        uploading = sum(run.uploaded_bytes > 0 for run in small)
        print(f"\nOf {len(small)} queries with only small shuffles, {uploading} uploaded anything.")
    for run in (run for own in runs.values() for run in own if run.wrong):
        print(f"\nWRONG: {run.query} under {run.setup}: {run.wrong}")


def gain(setup: str, routed: list[Run], other: list[Run]) -> list[str]:
    pairs = zip(routed, other, strict=True)
    saved = sorted((1 - ours.wall_s / theirs.wall_s, ours.query) for ours, theirs in pairs)
    total = 1 - sum(run.wall_s for run in routed) / sum(run.wall_s for run in other)
    extremes = (f"{share:.0%} ({query})" for share, query in (saved[-1], saved[0]))
    return [setup, f"{total:.0%}", f"{median(share for share, _ in saved):.0%}", *extremes]


def elastic(options: argparse.Namespace, store: stores.Store) -> bool:
    """An analyst's session: a pause after each query, in which idle executors may go."""
    expected = tpcds.answers(Release(options.spark), options.scale, options.texts)
    table = []
    wrong = []
    for setup in (STOCK, ROUTED):
        conf = conf_of(setup, store, options.threshold)
        with warm_cluster(options, conf | settings.dynamic_allocation(IDLE_TIMEOUT_S)) as app:
            start_ms, query_s = time.time() * 1000, 0.0
            results: dict[str, Rows] = {}
            for name, text in options.texts.items():
                print(f"{name}: {setup}", file=sys.stderr)
                results[name], cost = app.measure(answers.collect, text)
                query_s += cost.wall_s
                time.sleep(options.pause)
            held = app.events().executor_seconds(start_ms, time.time() * 1000)
            table.append([setup, f"{held:.0f}", f"{query_s:.1f}"])
            for name, text in options.texts.items():
                if found := tpcds.difference(
                    app, options.scale, text, results[name], expected[name]
                ):
                    wrong.append(f"\nWRONG: {name} under {setup}: {found}")
    print(f"\n{len(expected)} TPC-DS queries at scale {options.scale:g} under dynamic allocation,")
    print(f"{options.pause:g} s apart, with an idle timeout of {IDLE_TIMEOUT_S} s:\n")
    print(markdown.table(["Set-up", "Executor-seconds", "Wall s in queries"], table), *wrong)
    return not wrong


def main() -> None:
    parser = argparse.ArgumentParser("scripts/bench tpcds", description=__doc__)
    add = parser.add_argument
    add("--spark", choices=MINORS, default="4.3")
    add("--scale", type=float, default=1)
    add("--queries", nargs="+", default=[], metavar="NAME", help="such as q3 q14a; default: all")
    add("--setups", nargs="+", choices=SETUPS, default=SETUPS)
    add("--threshold", default="8m", help="the size from which a stage goes to the store")
    add("--warmups", type=int, default=1, help="untimed runs of each query; 0 to check answers")
    add("--results", type=Path, help="a file that keeps the runs, for a later command to go on")
    add("--minutes", type=float, default=float("inf"), help="start no query after this long")
    add("--elastic", action="store_true", help="measure executor-seconds under dynamic allocation")
    add("--pause", type=float, default=20, help="seconds between queries, with --elastic")
    add("--data", default="/dev/shm", help="where MinIO keeps its objects")
    options = parser.parse_args()
    try:
        options.texts = tpcds.queries(options.queries)
    except ValueError as error:
        parser.error(str(error))
    with (
        tempfile.TemporaryDirectory(prefix="minio-", dir=options.data) as work,
        stores.minio(Path(work)) as store,
        stores.proxy(store, Path(work)) as proxy,
    ):
        if options.elastic:
            right = elastic(options, proxy.store)
        else:
            right = compare(options, proxy.store, options.results or Path(work, "results.jsonl"))
    sys.exit(0 if right else 1)


if __name__ == "__main__":
    main()

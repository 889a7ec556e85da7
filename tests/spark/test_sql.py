"""Each way in which Spark SQL uses a shuffle gives stock Spark's rows from stock Spark's plan."""

import re
from collections import Counter
from dataclasses import dataclass, field

import pytest

from applications import CLUSTER, traffic, write_local
from harness import answers, settings

FEATURES = r"\w+Join(?:\(skew=true\))?|AQEShuffleRead [a-z ]+|ReusedExchange"


@dataclass(frozen=True)
class Case:
    query: str
    shows: str = ""
    conf: dict = field(default_factory=dict)


def numbers(rows, columns="id"):
    return f"(SELECT {columns} FROM range(0, {rows}, 1, 4))"


SKEWED = numbers(200_000, "if(id % 10 = 0, id % 1000, 7) AS key, xxhash64(id) AS noise")
EVERY_TYPE = """id, id % 2 = 0 AS flag, tinyint(id % 100) AS tiny, -int(id) AS negative,
    if(id % 3 = 0, NULL, id / 7d) AS ratio, float('nan') AS nan, cast(id / 8 AS decimal(9, 2)) AS d,
    cast(id AS decimal(38, 10)) * 1e9bd AS wide, date_add('2020-01-01', int(id % 999)) AS day,
    timestamp_micros(id * 1000003) AS moment, repeat('é', int(id % 40)) AS text,
    unhex(md5(string(id))) AS bytes, sequence(0, id % 5) AS list,
    named_struct('a', id, 'b', array(string(id), NULL)) AS record"""
KEYS = "flag, tiny, negative, ratio, nan, d, wide, day, moment, text, bytes, list, record"
PLACED = f"""SELECT *, spark_partition_id()
    FROM (SELECT /*+ REPARTITION(7, {KEYS}) */ * FROM {numbers(5000, EVERY_TYPE)})"""

CASES = {
    "every type": Case(f"SELECT /*+ REPARTITION(7, id) */ * FROM {numbers(20_000, EVERY_TYPE)}"),
    "keys of every type": Case(PLACED),
    "keys of every type, not from generated code": Case(
        PLACED, conf=settings.remote({"codegen": "false"})
    ),
    "a union into a full outer hash join": Case(
        "SELECT *, spark_partition_id() FROM (SELECT /*+ SHUFFLE_HASH(a), REPARTITION(5, key) */ * "
        f"FROM ({numbers(3000)} UNION ALL {numbers(2000, '-id')}) a "
        f"FULL JOIN {numbers(4000, 'id + 7 AS key')} ON id = key)",
        "ShuffledHashJoin",
    ),
    "300 columns": Case(
        "SELECT /*+ REPARTITION(3, c0) */ * FROM "
        + numbers(500, ", ".join(f"nullif(id % {n + 2}, 1) + id AS c{n}" for n in range(300)))
    ),
    "rows without columns": Case(
        f"SELECT 1 FROM (SELECT /*+ REPARTITION(5) */ * FROM {numbers(999)})"
    ),
    "no rows": Case(f"SELECT /*+ REPARTITION(5, id) */ * FROM {numbers(999)} WHERE hash(id) = 1"),
    "rows of 20 MB": Case(
        f"SELECT /*+ REPARTITION(2, id) */ id, repeat(md5(string(id)), 625000) FROM {numbers(4)}"
    ),
    "mostly empty partitions": Case(f"SELECT /*+ REPARTITION(300, id) */ * FROM {numbers(40)}"),
    "round robin": Case(f"SELECT /*+ REPARTITION(6) */ * FROM {numbers(50_000)}"),
    "window": Case(
        f"SELECT id, sum(id) OVER (PARTITION BY id % 50 ORDER BY id) FROM {numbers(50_000)}"
    ),
    "top k": Case(f"SELECT * FROM {numbers(50_000)} ORDER BY hash(id), id LIMIT 100"),
    "coalesced read": Case(
        f"SELECT id % 5000, count(*), max(string(id)) FROM {numbers(100_000)} GROUP BY 1",
        "AQEShuffleRead coalesced",
        {"spark.sql.shuffle.partitions": "100"},
    ),
    "skew split": Case(
        f"SELECT * FROM {SKEWED} JOIN {numbers(1000)} ON key = id",
        "SortMergeJoin(skew=true)",
        settings.NO_BROADCAST
        | {
            "spark.sql.adaptive.skewJoin.skewedPartitionThresholdInBytes": "200k",
            "spark.sql.adaptive.advisoryPartitionSizeInBytes": "200k",
        },
    ),
    "local read": Case(
        f"SELECT * FROM {SKEWED} JOIN {numbers(1000)} ON key = id",
        "AQEShuffleRead local",
        settings.NO_BROADCAST | {"spark.sql.adaptive.autoBroadcastJoinThreshold": "100k"},
    ),
    "too large to broadcast": Case(
        f"SELECT * FROM {numbers(100_000)} a JOIN {numbers(90_000, 'id + 5 AS key')} ON id = key",
        "SortMergeJoin",
        settings.NO_BROADCAST | {"spark.sql.adaptive.autoBroadcastJoinThreshold": "1m"},
    ),
    "reused exchange": Case(
        f"WITH t AS (SELECT id % 999 AS key, sum(id) AS total FROM {numbers(50_000)} GROUP BY 1) "
        "SELECT a.total, b.total FROM t a FULL JOIN t b ON a.key = b.key + 1",
        "ReusedExchange",
        settings.NO_BROADCAST | {"spark.sql.adaptive.enabled": "false"},
    ),
}


def execute(spark, case):
    """The digest of the rows, and what is notable in the plan that ran."""
    for key, value in case.conf.items():
        spark.conf.set(key, value)
    result = spark.sql(case.query)
    result = result.toDF(*(f"c{n}" for n in range(len(result.columns))))
    digest = result.selectExpr("count(*)", "sum(cast(xxhash64(*) AS decimal(38)))")
    rows = answers.rows_of(digest)
    plan = digest._jdf.queryExecution().executedPlan().toString()
    spark.sql("RESET")
    return rows, Counter(re.findall(FEATURES, plan.partition("== Initial Plan ==")[0]))


def exchange_metrics(spark):
    spark.conf.set("spark.sql.adaptive.enabled", "false")
    frame = spark.sql(
        f"SELECT /*+ REPARTITION(5, id) */ * FROM {numbers(30_000, 'id, string(id) s')}"
    )
    execution = frame._jdf.queryExecution()
    execution.toRdd().count()
    metrics = execution.executedPlan().metrics()
    spark.sql("RESET")
    names = "dataSize", "shuffleRecordsWritten", "recordsRead", "numPartitions"
    return {name: metrics.apply(name).value() for name in names}


@pytest.fixture(scope="module")
def stock(apps):
    app = apps.start_stock(settings.local())
    results = {name: app.run(execute, case) for name, case in CASES.items()}
    return results | {"metrics": app.run(exchange_metrics)}


@pytest.mark.quick
@pytest.mark.parametrize("name", CASES)
def test_a_query_gives_stocks_rows_and_plan_from_the_local_tier(apps, stock, name):
    rows, features = apps.shared(CLUSTER).run(execute, CASES[name])
    assert (rows, features) == stock[name]
    assert any(CASES[name].shows in feature for feature in [*features, ""])


@pytest.mark.quick
def test_sql_metrics_are_stocks(apps, stock):
    assert apps.shared(CLUSTER).run(exchange_metrics) == stock["metrics"]


def has_outlet(spark):
    spark.conf.set("spark.sql.adaptive.enabled", "false")
    exchange = spark.range(100).repartition(3, "id")._jdf.queryExecution().executedPlan()
    return exchange.shuffleDependency().shuffleHandle().outlet().isDefined()


@pytest.mark.quick
def test_generated_code_writes_a_hash_shuffle_by_default(apps):
    assert apps.shared(CLUSTER).run(has_outlet)


@pytest.mark.quick
def test_task_metrics_count_rows_and_bytes_on_both_sides(apps):
    written = write_local(apps.shared(CLUSTER))
    maps = written.map_tasks()
    readers = [task for task in written.read().tasks if task.is_map]
    stored = sum(task.written_bytes for task in maps)
    local = sum(task.local_read_bytes for task in readers)
    remote = sum(task.remote_read_bytes for task in readers)
    assert sum(task.written_records for task in maps) == written.shape.rows
    assert sum(task.read_records for task in readers) == written.shape.rows
    assert stored == pytest.approx(sum(run.stat().st_size for run in apps.run_files(written)), 0.05)
    assert local > 0 and remote > 0
    assert local + remote == pytest.approx(stored, 0.05)
    assert traffic(written)["peer_read_bytes"] == pytest.approx(remote, 0.05)


def row_checksums(spark, source):
    spark.conf.set("spark.sql.shuffle.orderIndependentChecksum.enabled", "true")
    spark.sql(f"SELECT /*+ REPARTITION(3, key) */ * FROM {source}")._jdf.queryExecution().toRdd()
    shuffles = spark._jvm.harness.Tracker.get().shuffleStatuses()
    latest = max(map(int, shuffles.keys().mkString(" ").split()))
    return [status.checksumValue() for status in shuffles.apply(latest).mapStatuses()]


@pytest.mark.spark("4.1", "4.2", "4.3")
def test_row_checksums_follow_the_rows_and_not_their_order(apps):
    app = apps.shared(CLUSTER)
    ascending, descending, other = (
        app.run(row_checksums, f"(SELECT {key} AS key FROM range(0, 1000, 1, 1))")
        for key in ("id", "999 - id", "id + 1")
    )
    assert ascending == descending != other


@pytest.mark.parametrize(
    "name", ["every type", "rows of 20 MB", "coalesced read", "skew split", "local read"]
)
def test_a_query_gives_stocks_rows_and_plan_from_the_store(apps, stock, name):
    # By the quota and not the threshold, above which the planner avoids local reads on purpose.
    app = apps.shared(CLUSTER | settings.remote({"local.maxBytes": "0"}))
    before = app.settled_report()["traffic"]["store_read_bytes"]
    assert app.run(execute, CASES[name]) == stock[name]
    app.await_report("store reads", lambda report: report["traffic"]["store_read_bytes"] > before)

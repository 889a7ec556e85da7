package org.apache.spark.shuffle.ebbtide.sql

import scala.collection.mutable

import org.scalatest.DoNotDiscover

import org.apache.spark.shuffle.ebbtide.write.Outlet
import org.apache.spark.sql.DataFrame
import org.apache.spark.sql.catalyst.expressions.UnsafeRow
import org.apache.spark.sql.execution.exchange.ShuffleExchangeExec

@DoNotDiscover
class EbbtideWriteExecSuite extends PlannerSuite {
  private val Rows = """(SELECT id, if(id % 7 = 0, NULL, id % 50) AS key, string(id % 90) AS text,
    if(id % 2 = 0, -0d, double('nan')) AS odd, cast(id / 3 AS decimal(30, 2)) AS wide,
    array(id % 3, NULL) AS list FROM range(0, 300, 1, 2))"""

  private def repartition(input: String, keys: String, settings: (String, String)*): DataFrame =
    session(Seq(NoBroadcast, "spark.sql.shuffle.partitions" -> "3") ++ settings: _*)
      .sql(s"SELECT /*+ REPARTITION(7, $keys) */ * FROM ($input)")

  private def lastExchange(query: DataFrame): ShuffleExchangeExec = {
    query.collect()
    collect(plan(query)) { case exchange: ShuffleExchangeExec => exchange }.head
  }

  /** Each row with its partition: those that came through the outlet, and those that did not. */
  private def written(exchange: ShuffleExchangeExec, isOpen: Boolean) = {
    val outlet = Outlet.of(exchange.shuffleDependency).get
    val tasks = exchange.shuffleDependency.rdd.mapPartitions { records =>
      val direct = mutable.Buffer.empty[(Int, UnsafeRow)]
      if (isOpen) outlet.open((row, partition) => direct += partition -> row.copy())
      val queued = records.map(each => each._1 -> each._2.asInstanceOf[UnsafeRow].copy()).toList
      Iterator(direct.toList -> queued)
    }
    val (direct, queued) = tasks.collect().toList.unzip
    (direct.flatten, queued.flatten)
  }

  private val Stages = Seq(
    "a scan" -> (s"SELECT * FROM $Rows", "key, text, odd, wide, list"),
    "a join" -> (s"SELECT a.*, b.id AS b FROM $Rows a LEFT JOIN $Rows b USING (key)", "b, text"),
    "an aggregate" -> (s"SELECT text, max(wide) AS most FROM $Rows GROUP BY 1", "most"),
    "a generator" -> (s"SELECT text, explode(list) AS item FROM $Rows", "item"),
    "a lambda" -> (s"SELECT id, transform(list, n -> n + id) AS sums FROM $Rows", "sums")
  )

  for ((stage, (input, keys)) <- Stages; aqe <- Seq("true", "false")) {
    test(s"after $stage, the outlet gets the rows and partitions that Spark would, AQE $aqe") {
      val exchange = lastExchange(repartition(input, keys, "spark.sql.adaptive.enabled" -> aqe))
      val (none, expected) = written(exchange, isOpen = false)
      assert(none.isEmpty && expected.map(_._1).distinct.size > 1)
      assert(written(exchange, isOpen = true) == (expected -> Nil))
    }
  }

  test("a shuffle further down the lineage does not get the outlet") {
    val exchange = lastExchange(repartition(s"SELECT * FROM $Rows", "key"))
    val spark = session(WriteFromGeneratedCode.EnabledKey -> "false")
    val rows = exchange.child.execute().map(_.getLong(0))
    val further = spark.createDataset(rows)(spark.implicits.newLongEncoder).toDF("id")
    assert(Outlet.of(lastExchange(further.repartition(7, further("id"))).shuffleDependency).isEmpty)
  }

  test("the setting turns it off, as typed") {
    val query = repartition(Rows, "key", WriteFromGeneratedCode.EnabledKey -> " FALSE ")
    assert(!lastExchange(query).exists(_.isInstanceOf[EbbtideWriteExec]))
  }
}

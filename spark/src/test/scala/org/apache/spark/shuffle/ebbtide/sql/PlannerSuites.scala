package org.apache.spark.shuffle.ebbtide.sql

import java.io.File

import org.scalatest.{BeforeAndAfterAll, Suites}
import org.scalatest.funsuite.AnyFunSuite

import org.apache.spark.sql.{DataFrame, SparkSession}
import org.apache.spark.sql.execution.SparkPlan
import org.apache.spark.sql.execution.adaptive.AdaptiveSparkPlanHelper
import org.apache.spark.sql.execution.exchange.ShuffleExchangeExec
import org.apache.spark.util.Utils

/** Runs the planner's suites in one local session, on Spark's own shuffle. */
class PlannerSuites
    extends Suites(
      new ChoosePartitionCountsSuite,
      new AvoidLocalReadFromStoreSuite,
      new EbbtideWriteExecSuite)
    with BeforeAndAfterAll {

  override def afterAll(): Unit = PlannerSession.root.stop()
}

object PlannerSession {
  val Cores = 2

  /** What the planner is told about every shuffle. */
  @volatile var inStore = false

  lazy val root: SparkSession = SparkSession
    .builder()
    .master(s"local[$Cores]")
    .config("spark.log.level", "WARN")
    .config("spark.sql.warehouse.dir", Utils.createTempDir().toString)
    .withExtensions(new EbbtideExtensions(_ => inStore, _ => true))
    .getOrCreate()
}

abstract class PlannerSuite extends AnyFunSuite with AdaptiveSparkPlanHelper {
  protected val NoBroadcast: (String, String) = "spark.sql.autoBroadcastJoinThreshold" -> "-1"

  protected def session(settings: (String, String)*): SparkSession = {
    val spark = PlannerSession.root.newSession()
    settings.foreach { case (key, value) => spark.conf.set(key, value) }
    SparkSession.setActiveSession(spark)
    spark
  }

  protected def tempPath(): String = new File(Utils.createTempDir(), "data").toString

  protected def answer(query: DataFrame): Seq[String] =
    query.collect().map(_.toString).toSeq.sorted

  protected def plan(query: DataFrame): SparkPlan = query.queryExecution.executedPlan

  /** The partition counts of the plan as it stands, the last shuffle first. */
  protected def counts(query: DataFrame): Seq[Int] =
    collect(plan(query)) { case exchange: ShuffleExchangeExec =>
      exchange.outputPartitioning.numPartitions
    }
}

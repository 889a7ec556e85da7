package org.apache.spark.shuffle.ebbtide.sql

import org.apache.spark.shuffle.ebbtide.driver.SparkSettings
import org.apache.spark.sql.SparkSession
import org.apache.spark.sql.catalyst.plans.physical.{HashPartitioning, RangePartitioning}
import org.apache.spark.sql.catalyst.rules.Rule
import org.apache.spark.sql.catalyst.trees.TreePattern.DYNAMIC_PRUNING_EXPRESSION
import org.apache.spark.sql.execution.SparkPlan
import org.apache.spark.sql.execution.exchange._
import org.apache.spark.sql.internal.SQLConf

/**
 * AQE shuffle write: sets the partition count of each shuffle that has not started.
 *
 * AQE applies the rule to the first plan and again whenever a stage finishes, so a later shuffle is
 * sized from the measured output of the earlier ones.
 */
private[sql] final case class ChoosePartitionCounts(session: SparkSession) extends Rule[SparkPlan] {

  override def conf: SQLConf = session.sessionState.conf

  override def apply(plan: SparkPlan): SparkPlan =
    if (!isEnabled || mustKeepPartitioning(plan)) plan
    else {
      val policy = PartitionPolicy.of(conf, session.sparkContext)
      Iterator(ExchangeGroups.withoutRealignments(plan), plan)
        .map(resize(_, policy, useMeasurements = true))
        .find(resized => resized.fastEquals(plan) || ValidateRequirements.validate(resized))
        .getOrElse(plan)
    }

  private def isEnabled: Boolean =
    SparkSettings.flag(conf.getAllConfs, ChoosePartitionCounts.EnabledKey, default = false)

  // Streaming state is stored by partition. Spark turns the other setting off for a plan that is
  // being cached, when the cache has to keep its partitioning.
  private def mustKeepPartitioning(plan: SparkPlan): Boolean =
    plan.exists(_.logicalLink.exists(_.isStreaming)) ||
      !conf.getConf(SQLConf.ADAPTIVE_EXECUTION_APPLY_FINAL_STAGE_SHUFFLE_OPTIMIZATIONS)

  private def resize(
      plan: SparkPlan,
      policy: PartitionPolicy,
      useMeasurements: Boolean): SparkPlan = {
    val likely = new SizeEstimator(Assumptions.Likely, useMeasurements)
    val atMost = new SizeEstimator(Assumptions.AtMost, useMeasurements)
    // Dynamic partition pruning plans a build side a second time, under a broadcast of its own, and
    // gives up unless the two plans are equal. There, a count may depend on the build side alone,
    // and not on when it was chosen.
    val sealsBroadcasts =
      plan.containsPattern(DYNAMIC_PRUNING_EXPRESSION) || plan.isInstanceOf[BroadcastExchangeLike]
    val counts = ExchangeGroups
      .of(plan, throughBroadcasts = !sealsBroadcasts)
      .flatMap { group =>
        val count = group.startedCount.getOrElse(group.stages.map { inputs =>
          policy.count(
            likelyBytes = inputs.map(likely.bytes).sum,
            atMostBytes = inputs.map(atMost.bytes).sum,
            isJoin = inputs.size > 1
          )
        }.max)
        group.unstarted.map(_.canonicalized -> count)
      }
      .toMap

    def rewrite(node: SparkPlan): SparkPlan = node match {
      case broadcast: BroadcastExchangeLike if sealsBroadcasts =>
        broadcast.mapChildren(resize(_, policy, useMeasurements = false))
      case exchange: ShuffleExchangeExec if counts.contains(exchange.canonicalized) =>
        withCount(exchange, counts(exchange.canonicalized)).mapChildren(rewrite)
      case _ => node.mapChildren(rewrite)
    }
    rewrite(plan)
  }

  private def withCount(exchange: ShuffleExchangeExec, count: Int): SparkPlan = {
    val resized = exchange.copy(outputPartitioning = exchange.outputPartitioning match {
      case hash: HashPartitioning => hash.copy(numPartitions = count)
      case range: RangePartitioning => range.copy(numPartitions = count)
      case other => other
    })
    resized.copyTagsFrom(exchange)
    resized
  }
}

private[sql] object ChoosePartitionCounts {
  val EnabledKey = "spark.sql.adaptive.shuffleWrite.enabled"
}

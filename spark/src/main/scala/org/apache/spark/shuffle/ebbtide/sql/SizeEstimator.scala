package org.apache.spark.shuffle.ebbtide.sql

import java.util.IdentityHashMap

import org.apache.spark.sql.catalyst.expressions._
import org.apache.spark.sql.catalyst.expressions.aggregate.{
  Complete,
  Partial,
  TypedImperativeAggregate
}
import org.apache.spark.sql.catalyst.plans.{FullOuter, LeftExistence}
import org.apache.spark.sql.catalyst.plans.logical.Statistics
import org.apache.spark.sql.execution._
import org.apache.spark.sql.execution.adaptive._
import org.apache.spark.sql.execution.aggregate.BaseAggregateExec
import org.apache.spark.sql.execution.exchange.{Exchange, ReusedExchangeExec}
import org.apache.spark.sql.execution.joins.{BaseJoinExec, BroadcastHashJoinExec}
import org.apache.spark.sql.execution.python.EvalPythonExec
import org.apache.spark.sql.execution.window.{WindowExecBase, WindowGroupLimitExec}
import org.apache.spark.unsafe.types.UTF8String

/**
 * Estimates the uncompressed rows that a physical plan yields.
 *
 * Spark's own estimate is a compressed file size that filters and aggregates leave unchanged and
 * that joins multiply, so it is neither likely nor a bound. This one follows rows and their width
 * through the operators.
 *
 * @param useMeasurements
 *   whether a finished stage counts with its real size
 */
private[sql] final class SizeEstimator(assume: Assumptions, useMeasurements: Boolean) {
  private val known = new IdentityHashMap[SparkPlan, Volume]
  private val sources = new SourceSizes(assume)

  def bytes(plan: SparkPlan): Double = size(plan).bytes(plan.output)

  private def size(plan: SparkPlan): Volume = Option(known.get(plan)).getOrElse {
    val estimate = plan match {
      case stage: QueryStageExec => stageSize(stage)
      case reused: ReusedExchangeExec => size(reused.child)
      case _ if plan.children.isEmpty => sources.size(plan)
      case _ => Volume(rows(plan), tailBytes(plan))
    }
    // At least one row, so that a product with an infinite count is a number.
    val result = Volume(
      estimate.rows.max(1),
      if (plan.output.exists(Volume.isVariable)) estimate.tailBytes else 0
    )
    known.put(plan, result)
    result
  }

  private def measured(stage: QueryStageExec): Option[Statistics] =
    if (useMeasurements) stage.computeStats() else None

  private def stageSize(stage: QueryStageExec): Volume =
    measured(stage).flatMap(stats => stats.rowCount.map(_.toDouble -> stats.sizeInBytes)) match {
      case Some((rows, bytes)) if stage.isInstanceOf[ShuffleQueryStageExec] =>
        Volume(rows, (bytes.toDouble / rows.max(1) - Volume.fixedBytes(stage.output)).max(0))
      // The bytes of a broadcast or a cache are those of another layout.
      case Some((rows, _)) => size(stage.plan).copy(rows = rows)
      case None => size(stage.plan)
    }

  private def rows(plan: SparkPlan): Double = {
    val input = plan.children.map(size(_).rows).sum
    plan match {
      case filter: FilterExec => input * selectivity(filter.condition)
      case aggregate: BaseAggregateExec if aggregate.groupingExpressions.isEmpty => 1
      case aggregate: BaseAggregateExec if groupsRawRows(aggregate) => input * assume.groupingKeeps
      case join: BaseJoinExec => joinRows(join)
      case expand: ExpandExec => input * expand.projections.size
      case sample: SampleExec => input * (sample.upperBound - sample.lowerBound)
      case top: TakeOrderedAndProjectExec => input.min(top.limit.toDouble)
      case limit: GlobalLimitExec if limit.limit >= 0 => input.min(limit.limit.toDouble)
      case _ if addsNoRows(plan) || !assume.multiplies => input
      case _ => Double.PositiveInfinity
    }
  }

  private def addsNoRows(plan: SparkPlan): Boolean = plan match {
    case _: ProjectExec | _: SortExec | _: UnionExec | _: CoalesceExec | _: LimitExec => true
    case _: Exchange | _: AQEShuffleReadExec | _: WholeStageCodegenExec | _: InputAdapter => true
    case _: EbbtideWriteExec => true
    case _: BaseAggregateExec | _: WindowExecBase | _: WindowGroupLimitExec => true
    case _: ColumnarToRowExec | _: RowToColumnarExec | _: CollectMetricsExec => true
    case _: DeserializeToObjectExec | _: SerializeFromObjectExec | _: MapElementsExec => true
    case _: AppendColumnsExec | _: EvalPythonExec => true
    case _ => false
  }

  /** The half of an aggregate before the shuffle. The other half has little left to merge. */
  private def groupsRawRows(aggregate: BaseAggregateExec): Boolean =
    aggregate.requiredChildDistributionExpressions.isEmpty &&
      aggregate.aggregateExpressions.forall(e => e.mode == Partial || e.mode == Complete)

  private def selectivity(condition: Expression): Double = condition match {
    // Conditions are seldom independent: the strictest one stands for all.
    case And(left, right) => selectivity(left).min(selectivity(right))
    case Or(left, right) => (selectivity(left) + selectivity(right)).min(1)
    case _: IsNotNull => 1
    case _: EqualTo | _: EqualNullSafe | _: In | _: InSet => assume.equalityKeeps
    case _ => assume.predicateKeeps
  }

  private def joinRows(join: BaseJoinExec): Double = {
    val (left, right) = (size(join.left).rows, size(join.right).rows)
    join.joinType match {
      case LeftExistence(_) => left
      case _ if join.leftKeys.isEmpty => left * right
      case _ if hasUniqueBuildKeys(join) => size(streamed(join)).rows
      case FullOuter if assume.multiplies => left * right + left + right
      case _ => if (assume.multiplies) left * right else left.max(right)
    }
  }

  private def streamed(join: BaseJoinExec): SparkPlan =
    if (join.left.isInstanceOf[BroadcastQueryStageExec]) join.right else join.left

  private def hasUniqueBuildKeys(join: BaseJoinExec): Boolean =
    assume.multiplies && join.isInstanceOf[BroadcastHashJoinExec] && join.children.exists {
      case stage: BroadcastQueryStageExec => useMeasurements && BroadcastKeys.areUnique(stage)
      case _ => false
    }

  private def tailBytes(plan: SparkPlan): Double = {
    val inputs = plan.children.map(size(_).tailBytes)
    plan match {
      case _: UnionExec | _: ExpandExec => inputs.max
      case join: BaseJoinExec if join.right.outputSet.intersect(join.outputSet).isEmpty =>
        inputs.head
      // A buffer such as collect_list's can hold all that the aggregate read.
      case aggregate: BaseAggregateExec if holdsRows(aggregate) =>
        val rowBytes = Volume.fixedBytes(aggregate.child.output) + inputs.sum
        rowBytes / assume.groupingKeeps + newValueBytes(plan)
      case _ => inputs.sum + newValueBytes(plan)
    }
  }

  private def holdsRows(aggregate: BaseAggregateExec): Boolean =
    groupsRawRows(aggregate) &&
      aggregate.aggregateExpressions.exists(
        _.aggregateFunction.isInstanceOf[TypedImperativeAggregate[_]])

  /** The variable-length values that `plan` makes, as opposed to those it passes on. */
  private def newValueBytes(plan: SparkPlan): Double = {
    val definitions = plan.expressions.collect { case alias: Alias =>
      alias.exprId -> alias.child
    }.toMap
    val made =
      plan.output.filter(field => Volume.isVariable(field) && !plan.inputSet.contains(field))
    made
      .map(field => definitions.get(field.exprId))
      .map {
        case Some(_: Attribute | _: Substring) => 0.0
        case Some(Literal(text: UTF8String, _)) => text.numBytes.toDouble
        case Some(cast: Cast) if UnsafeRow.isMutable(cast.child.dataType) =>
          Assumptions.Likely.unseenValueBytes
        case _ => assume.unseenValueBytes
      }
      .sum
  }
}

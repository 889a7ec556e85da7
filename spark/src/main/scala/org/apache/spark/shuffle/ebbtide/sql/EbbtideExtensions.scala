package org.apache.spark.shuffle.ebbtide.sql

import org.apache.spark.{ShuffleDependency, SparkConf}
import org.apache.spark.shuffle.ebbtide.{EbbtideHandle, EbbtidePlugin}
import org.apache.spark.shuffle.ebbtide.driver.SparkSettings
import org.apache.spark.sql.SparkSessionExtensions
import org.apache.spark.sql.catalyst.rules.Rule
import org.apache.spark.sql.execution.{ColumnarRule, SparkPlan}

/** Ebbtide's planner rules, for `spark.sql.extensions`. AQE's work with any shuffle manager. */
class EbbtideExtensions private[sql] (
    isInStore: ShuffleDependency[_, _, _] => Boolean,
    writesShuffles: SparkConf => Boolean
) extends (SparkSessionExtensions => Unit) {

  def this() = this(EbbtideExtensions.isInStore, SparkSettings.namesManager)

  override def apply(extensions: SparkSessionExtensions): Unit = {
    extensions.injectQueryStagePrepRule(ChoosePartitionCounts(_))
    extensions.injectQueryStageOptimizerRule(_ => AvoidLocalReadFromStore(isInStore))
    extensions.injectColumnar { session =>
      if (writesShuffles(session.sparkContext.conf)) EbbtideExtensions.BeforeCodegen
      else new ColumnarRule
    }
  }
}

private object EbbtideExtensions {

  /** The last hook before Spark groups operators into generated code, with or without AQE. */
  private object BeforeCodegen extends ColumnarRule {
    override def postColumnarTransitions: Rule[SparkPlan] = WriteFromGeneratedCode
  }

  private def isInStore(dependency: ShuffleDependency[_, _, _]): Boolean =
    dependency.shuffleHandle.isInstanceOf[EbbtideHandle[_, _, _]] &&
      EbbtidePlugin.isRoutedToStore(dependency.shuffleId)
}

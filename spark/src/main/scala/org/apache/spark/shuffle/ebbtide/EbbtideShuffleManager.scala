package org.apache.spark.shuffle.ebbtide

import org.apache.spark.{ShuffleDependency, SparkConf, SparkEnv, TaskContext}
import org.apache.spark.shuffle._
import org.apache.spark.shuffle.ebbtide.driver.{Driver, SparkSettings}
import org.apache.spark.shuffle.ebbtide.executor.{DrainHook, Executor}
import org.apache.spark.shuffle.ebbtide.read.EbbtideReader
import org.apache.spark.shuffle.ebbtide.write.{EbbtideWriter, Outlet}
import org.apache.spark.shuffle.sort.SortShuffleManager

/** What a task needs to know of its shuffle. `routing` is opaque. */
final class EbbtideHandle[K, V, C](
    shuffleId: Int,
    dependency: ShuffleDependency[K, V, C],
    val maps: Int,
    val routing: Array[Byte],
    private[ebbtide] val outlet: Option[Outlet]
) extends BaseShuffleHandle(shuffleId, dependency)

/**
 * The class to name in `spark.shuffle.manager`. It extends Spark's own manager only because Spark
 * SQL copies every row for any other.
 */
class EbbtideShuffleManager(conf: SparkConf) extends SortShuffleManager(conf) {
  // Spark 3.5 gets here before the plugin, and under another Scala the next line would not link.
  EbbtidePlugin.requireMatchingSpark()
  SparkSettings.requirePlugin(conf)

  override val shuffleBlockResolver: IndexShuffleBlockResolver = new DrainHook(conf)

  override def registerShuffle[K, V, C](
      shuffleId: Int,
      dependency: ShuffleDependency[K, V, C]
  ): ShuffleHandle = {
    val maps = dependency.rdd.partitions.length
    val routing = Driver.of(SparkEnv.get).registerShuffle(shuffleId, maps)
    RowChecksums.discardSparks(dependency)
    new EbbtideHandle(shuffleId, dependency, maps, routing, Outlet.of(dependency))
  }

  override def getWriter[K, V](
      handle: ShuffleHandle,
      mapId: Long,
      context: TaskContext,
      metrics: ShuffleWriteMetricsReporter
  ): ShuffleWriter[K, V] =
    new EbbtideWriter(handle.asInstanceOf[EbbtideHandle[K, V, Any]], mapId, context, metrics)

  override def getReader[K, C](
      handle: ShuffleHandle,
      startMapIndex: Int,
      endMapIndex: Int,
      startPartition: Int,
      endPartition: Int,
      context: TaskContext,
      metrics: ShuffleReadMetricsReporter
  ): ShuffleReader[K, C] = new EbbtideReader(
    handle.asInstanceOf[EbbtideHandle[K, Any, C]].dependency,
    (startMapIndex, endMapIndex),
    (startPartition, endPartition),
    context,
    metrics
  )

  override def unregisterShuffle(shuffleId: Int): Boolean = {
    Executor.find(SparkEnv.get).foreach(_.dropShuffle(shuffleId))
    true
  }
}

package org.apache.spark.shuffle.ebbtide

import org.apache.spark.ShuffleDependency
import org.apache.spark.scheduler.MapStatus
import org.apache.spark.storage.BlockManagerId

/** From Spark 4.1, a MapStatus carries a checksum by which Spark notices a changed retry. */
private[ebbtide] object RowChecksums {
  def areWanted(dependency: ShuffleDependency[_, _, _]): Boolean =
    dependency.rowBasedChecksums.nonEmpty

  /**
   * The engine computes the checksum. Spark's objects for it, one per partition, would be
   * deserialized by every map and reduce task.
   */
  def discardSparks(dependency: ShuffleDependency[_, _, _]): Unit =
    dependency.rowBasedChecksums.indices.foreach(dependency.rowBasedChecksums(_) = null)

  def status(location: BlockManagerId, sizes: Array[Long], mapId: Long, checksum: Long): MapStatus =
    MapStatus(location, sizes, mapId, checksum)
}

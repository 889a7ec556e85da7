package org.apache.spark.shuffle.ebbtide

import org.apache.spark.ShuffleDependency
import org.apache.spark.scheduler.MapStatus
import org.apache.spark.storage.BlockManagerId

/** Before Spark 4.1, a MapStatus carries no checksum. */
private[ebbtide] object RowChecksums {
  def areWanted(dependency: ShuffleDependency[_, _, _]): Boolean = false

  def discardSparks(dependency: ShuffleDependency[_, _, _]): Unit = ()

  def status(location: BlockManagerId, sizes: Array[Long], mapId: Long, checksum: Long): MapStatus =
    MapStatus(location, sizes, mapId)
}

package org.apache.spark.shuffle.ebbtide.write

import java.util.function.ObjIntConsumer

import org.apache.spark.{SparkEnv, TaskContext}
import org.apache.spark.scheduler.MapStatus
import org.apache.spark.shuffle.{ShuffleWriteMetricsReporter, ShuffleWriter}
import org.apache.spark.shuffle.ebbtide.{EbbtideHandle, Encoding, Internals, RowChecksums}
import org.apache.spark.shuffle.ebbtide.executor.Executor
import org.apache.spark.shuffle.ebbtide.jni.Native
import org.apache.spark.shuffle.sort.SortShuffleWriter
import org.apache.spark.sql.catalyst.expressions.UnsafeRow
import org.apache.spark.util.Utils
import org.apache.spark.util.collection.ExternalSorter

/** Writes one map task's records to the engine. */
private[ebbtide] final class EbbtideWriter[K, V](
    handle: EbbtideHandle[K, V, Any],
    mapId: Long,
    context: TaskContext,
    metrics: ShuffleWriteMetricsReporter
) extends ShuffleWriter[K, V] {
  private val env = SparkEnv.get
  private val dependency = handle.dependency
  private val partitioner = dependency.partitioner
  private val encoding = Encoding.of(dependency)
  private val sizes = new Array[Long](partitioner.numPartitions)
  private var status = Option.empty[MapStatus]

  override def write(records: Iterator[Product2[K, V]]): Unit = Utils.tryWithResource(open()) {
    sink =>
      val count = encoding match {
        case _: Encoding.Rows =>
          copyRows(records, sink)
          None
        case _ => Some(serialize(records, sink))
      }
      context.killTaskIfInterrupted()
      val totals = new Array[Long](3)
      sink.commit(sizes, totals)
      val (stored, raw, checksum) = (totals(0), totals(1), totals(2))
      metrics.incBytesWritten(stored)
      metrics.incRecordsWritten(count.getOrElse(sink.records))
      metrics.incWriteTime(sink.nativeNanos)
      encoding match {
        // Adaptive execution chooses join strategies by this.
        case Encoding.Rows(serializer) => Internals.dataSizeOf(serializer).foreach(_.add(raw))
        case _ =>
      }
      status = Some(RowChecksums.status(env.blockManager.blockManagerId, sizes, mapId, checksum))
  }

  override def stop(success: Boolean): Option[MapStatus] = status.filter(_ => success)

  override def getPartitionLengths(): Array[Long] = sizes

  private def open(): RecordSink = new RecordSink(
    Native.openWriter(
      Executor.of(env).node,
      handle.shuffleId,
      mapId,
      sizes.length,
      handle.maps,
      handle.routing,
      encoding.shape,
      RowChecksums.areWanted(dependency)
    ),
    context
  )

  /** Generated code that has an outlet adds its rows itself, and leaves `records` empty. */
  private def copyRows(records: Iterator[Product2[K, V]], sink: RecordSink): Unit = {
    val rows: ObjIntConsumer[UnsafeRow] = (row, partition) =>
      sink.add(partition, row.getBaseObject, row.getBaseOffset, row.getSizeInBytes)
    handle.outlet.foreach(_.open(rows))
    while (records.hasNext) {
      val record = records.next()
      rows.accept(record._2.asInstanceOf[UnsafeRow], partitioner.getPartition(record._1))
    }
  }

  /** Returns the number of records written. */
  private def serialize(records: Iterator[Product2[K, V]], sink: RecordSink): Long = {
    val serializer = dependency.serializer.newInstance()
    val isRelocatable = encoding == Encoding.Relocatable
    val out =
      if (isRelocatable) new RecordByRecord(serializer, sink)
      else new StreamByStream(serializer, sink, sizes.length)
    // As in Spark, a stream per partition is for few partitions only.
    val needsSorter = dependency.mapSideCombine ||
      !(isRelocatable || SortShuffleWriter.shouldBypassMergeSort(env.conf, dependency))
    if (needsSorter) {
      writeSorted(records, out)
    } else {
      records.foreach(record =>
        out.write(partitioner.getPartition(record._1), record._1, record._2))
      sizes.indices.foreach(out.finish)
    }
    out.records
  }

  private def writeSorted(records: Iterator[Product2[K, V]], out: Serializing): Unit = {
    val combines = dependency.mapSideCombine
    val sorter = new ExternalSorter[K, V, Any](
      context,
      dependency.aggregator.filter(_ => combines),
      Some(partitioner),
      dependency.keyOrdering.filter(_ => combines),
      dependency.serializer
    )
    try {
      sorter.insertAll(records)
      sorter.partitionedIterator.foreach { case (partition, sorted) =>
        sorted.foreach(record => out.write(partition, record._1, record._2))
        out.finish(partition)
      }
      context.taskMetrics().incMemoryBytesSpilled(sorter.memoryBytesSpilled)
      context.taskMetrics().incDiskBytesSpilled(sorter.diskBytesSpilled)
      context.taskMetrics().incPeakExecutionMemory(sorter.peakMemoryUsedBytes)
    } finally sorter.stop()
  }
}

package org.apache.spark.shuffle.ebbtide.write

import java.util.function.{ObjIntConsumer, Supplier}

import org.apache.spark.{Partition, ShuffleDependency, TaskContext}
import org.apache.spark.rdd.{RDD, ZippedPartitionsBaseRDD}
import org.apache.spark.sql.catalyst.InternalRow
import org.apache.spark.sql.catalyst.expressions.UnsafeRow

/**
 * Connects a stage's generated code to the writer of its shuffle. Both hold the same outlet, and
 * each task deserializes its own copy with them. Until a writer opens it, it supplies null, and
 * rows take Spark's way to the exchange.
 */
private[ebbtide] final class Outlet extends Supplier[ObjIntConsumer[UnsafeRow]] with Serializable {
  @transient private var sink: ObjIntConsumer[UnsafeRow] = _

  /** `rows` takes each row with its partition. */
  def open(rows: ObjIntConsumer[UnsafeRow]): Unit = sink = rows

  override def get(): ObjIntConsumer[UnsafeRow] = sink

  /** Marks the first input of the generated code, so that [[Outlet.of]] finds this outlet. */
  def mark(input: RDD[InternalRow]): RDD[InternalRow] = new OutletRDD(input, this)
}

private[ebbtide] object Outlet {

  /** The outlet of the generated code that feeds this shuffle with nothing in between. */
  def of(dependency: ShuffleDependency[_, _, _]): Option[Outlet] = {
    def parent(rdd: RDD[_]): Option[RDD[_]] = rdd.dependencies.headOption.map(_.rdd)
    val generated = parent(dependency.rdd)
    val input = generated.flatMap(parent).flatMap {
      case both: ZippedPartitionsBaseRDD[_] => parent(both)
      case only => Some(only)
    }
    input.collect { case marked: OutletRDD => marked.outlet }
  }
}

private final class OutletRDD(input: RDD[InternalRow], val outlet: Outlet)
    extends RDD[InternalRow](input) {
  override protected def getPartitions: Array[Partition] = firstParent[InternalRow].partitions

  override def compute(split: Partition, context: TaskContext): Iterator[InternalRow] =
    firstParent[InternalRow].iterator(split, context)
}

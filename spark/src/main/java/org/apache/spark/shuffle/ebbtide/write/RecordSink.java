package org.apache.spark.shuffle.ebbtide.write;

import java.io.Closeable;
import java.io.IOException;
import org.apache.spark.TaskContext;
import org.apache.spark.shuffle.ebbtide.jni.Native;
import org.apache.spark.unsafe.Platform;

/**
 * The row loop. It copies records straight into the native writer's arena, and crosses JNI once
 * per batch. Only the task's thread may use it.
 */
final class RecordSink implements Closeable {
  /** The engine looks at a batch while it is still in the core's cache. */
  private static final int BATCH_BYTES = 128 << 10;

  /** {@code ENTRY} and {@code RECORD_OVERHEAD} in the engine, which checks what is placed. */
  private static final int ENTRY = 8;

  private static final int RECORD_OVERHEAD = 16;

  private final long writer;
  private final TaskContext context;
  private final long[] space = new long[3];
  private long nextRecord;
  private long lastEntry;
  private long room;
  private int placed;
  private long records;
  private long nativeNanos;

  RecordSink(long writer, TaskContext context) {
    this.writer = writer;
    this.context = context;
  }

  void add(int partition, Object base, long offset, int length)
      throws IOException, InterruptedException {
    long cost = (long) length + RECORD_OVERHEAD;
    if (cost > room) {
      advance(length, cost);
    }
    Platform.copyMemory(base, offset, null, nextRecord, length);
    nextRecord += length;
    lastEntry -= ENTRY;
    Platform.putInt(null, lastEntry, partition);
    Platform.putInt(null, lastEntry + 4, length);
    room -= cost;
    placed++;
  }

  private void advance(int length, long cost) throws IOException, InterruptedException {
    context.killTaskIfInterrupted();
    long started = System.nanoTime();
    Native.advance(writer, takePlaced(), length, space);
    nextRecord = space[0];
    lastEntry = space[1];
    room = Math.min(space[2], Math.max(BATCH_BYTES, cost));
    nativeNanos += System.nanoTime() - started;
  }

  /** Also gives up the memory, which the next native call may move or free. */
  private int takePlaced() {
    int count = placed;
    records += count;
    placed = 0;
    room = 0;
    return count;
  }

  /** See {@link Native#commit}. */
  void commit(long[] sizes, long[] totals) throws IOException, InterruptedException {
    long started = System.nanoTime();
    Native.commit(writer, takePlaced(), sizes, totals);
    nativeNanos += System.nanoTime() - started;
  }

  long records() {
    return records;
  }

  long nativeNanos() {
    return nativeNanos;
  }

  @Override
  public void close() {
    takePlaced();
    Native.close(writer);
  }
}

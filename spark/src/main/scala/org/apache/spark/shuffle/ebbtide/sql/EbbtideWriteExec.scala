package org.apache.spark.shuffle.ebbtide.sql

import java.util.function.{ObjIntConsumer, Supplier}

import org.apache.spark.rdd.RDD
import org.apache.spark.shuffle.ebbtide.driver.SparkSettings
import org.apache.spark.shuffle.ebbtide.write.Outlet
import org.apache.spark.sql.catalyst.InternalRow
import org.apache.spark.sql.catalyst.expressions._
import org.apache.spark.sql.catalyst.expressions.codegen.{CodegenContext, ExprCode}
import org.apache.spark.sql.catalyst.plans.physical.{HashPartitioning, Partitioning}
import org.apache.spark.sql.catalyst.rules.Rule
import org.apache.spark.sql.execution._
import org.apache.spark.sql.execution.exchange.ShuffleExchangeExec

/**
 * Ends a stage's generated loop at the shuffle writer. Spark would leave the loop for every row,
 * queue the row, copy it after a join, and box its partition.
 */
private[sql] final case class EbbtideWriteExec(partition: Expression, child: SparkPlan)
    extends UnaryExecNode
    with CodegenSupport {
  private val outlet = new Outlet
  private var sink = ""

  override def output: Seq[Attribute] = child.output

  override def outputPartitioning: Partitioning = child.outputPartitioning

  override def outputOrdering: Seq[SortOrder] = child.outputOrdering

  override protected def withNewChildInternal(newChild: SparkPlan): SparkPlan =
    copy(child = newChild)

  override protected def doExecute(): RDD[InternalRow] = child.execute()

  override def inputRDDs(): Seq[RDD[InternalRow]] = {
    val inputs = producer.inputRDDs()
    inputs.take(1).map(outlet.mark) ++ inputs.drop(1)
  }

  /** The code of the whole row evaluates every column. */
  override def usedInputs: AttributeSet = AttributeSet.empty

  // The code names only the JDK's and Spark's classes, so any class loader can compile it.
  override protected def doProduce(ctx: CodegenContext): String = {
    val supplier = ctx.addReferenceObj("outlet", outlet, classOf[Supplier[_]].getName)
    val sinkType = classOf[ObjIntConsumer[_]].getName
    sink = ctx.addMutableState(sinkType, "sink", forceInline = true)
    s"""$sink = ($sinkType) $supplier.get();
       |${producer.produce(ctx, this)}""".stripMargin
  }

  // As in the exchange, the key is read back from the finished row, which may have rounded it.
  override def doConsume(ctx: CodegenContext, input: Seq[ExprCode], row: ExprCode): String = {
    val finished = ctx.freshName("row")
    ctx.currentVars = null
    ctx.INPUT_ROW = finished
    val id = BindReferences.bindReference(partition, output).genCode(ctx)
    s"""${row.code}
       |UnsafeRow $finished = (UnsafeRow) ${row.value};
       |if ($sink != null) {
       |  ${id.code}
       |  $sink.accept($finished, ${id.value});
       |} else {
       |  ${consume(ctx, null, finished)}
       |}""".stripMargin
  }

  private def producer: CodegenSupport = child.asInstanceOf[CodegenSupport]
}

/** Puts an [[EbbtideWriteExec]] between generated code and the hash exchange that it feeds. */
private[sql] object WriteFromGeneratedCode extends Rule[SparkPlan] {
  val EnabledKey = "spark.remote.shuffle.codegen"

  override def apply(plan: SparkPlan): SparkPlan =
    if (!isEnabled) plan
    else {
      plan.transformUp {
        case exchange: ShuffleExchangeExec if isGenerated(exchange.child) =>
          exchange.outputPartitioning match {
            case hash: HashPartitioning if hash.expressions.forall(dependsOnRowAlone) =>
              val write = EbbtideWriteExec(hash.partitionIdExpression, exchange.child)
              exchange.withNewChildren(Seq(write))
            case _ => exchange
          }
      }
    }

  private def isEnabled: Boolean =
    conf.wholeStageEnabled && SparkSettings.flag(conf.getAllConfs, EnabledKey, default = true)

  private def isGenerated(plan: SparkPlan): Boolean = plan match {
    case _: EbbtideWriteExec => false
    case generated: CodegenSupport =>
      generated.supportCodegen && !WholeStageCodegenExec.isTooManyFields(conf, plan.schema)
    case _ => false
  }

  private def dependsOnRowAlone(key: Expression): Boolean =
    key.deterministic && !key.exists(_.isInstanceOf[PlanExpression[_]])
}

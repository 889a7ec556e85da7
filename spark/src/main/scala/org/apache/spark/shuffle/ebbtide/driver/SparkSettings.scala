package org.apache.spark.shuffle.ebbtide.driver

import org.apache.spark.SparkConf
import org.apache.spark.shuffle.ebbtide.{EbbtideDataIO, EbbtidePlugin, EbbtideShuffleManager}
import org.apache.spark.shuffle.ebbtide.sql.EbbtideExtensions
import org.apache.spark.shuffle.sort.io.LocalDiskShuffleDataIO

/** Sets the Spark settings that Ebbtide depends on, and refuses those it cannot honour. */
private[ebbtide] object SparkSettings {
  private val Path = "spark.remote.shuffle.path"
  private val FallbackPath = "spark.storage.decommission.fallbackStorage.path"
  private val Manager = "spark.shuffle.manager"
  private val DataIO = "spark.shuffle.sort.io.plugin.class"
  private val Tracking = "spark.dynamicAllocation.shuffleTracking.enabled"
  private val Service = "spark.shuffle.service.enabled"
  private val Draining = Seq(
    "spark.decommission.enabled",
    "spark.storage.decommission.enabled",
    "spark.storage.decommission.shuffleBlocks.enabled"
  )

  def requirePlugin(conf: SparkConf): Unit = {
    val plugin = classOf[EbbtidePlugin].getName
    if (!(list(conf, "spark.plugins") ++ list(conf, "spark.plugins.defaultList")).contains(
        plugin)) {
      refuse(s"$Manager names Ebbtide, so spark.plugins must include $plugin")
    }
  }

  def namesManager(conf: SparkConf): Boolean =
    typed(conf, Manager).contains(classOf[EbbtideShuffleManager].getName)

  def hasStore(conf: SparkConf): Boolean = typed(conf, Path).nonEmpty

  def flag(conf: SparkConf, key: String, default: Boolean): Boolean =
    flag(conf.getAll.toMap, key, default)

  def flag(settings: Iterable[(String, String)], key: String, default: Boolean): Boolean =
    typed(settings, key).fold(default) {
      case text if text.equalsIgnoreCase("true") => true
      case text if text.equalsIgnoreCase("false") => false
      case text => refuse(s"$key must be true or false, not '$text'")
    }

  /** Changes `conf`, and returns what the user should know about the result. */
  def adjust(conf: SparkConf): String = {
    refuseConflicts(conf)
    if (typed(conf, Path).isEmpty) typed(conf, FallbackPath).foreach(conf.set(Path, _))
    // Spark would copy stock files there, and read them from there.
    conf.remove(FallbackPath)
    conf.set(DataIO, classOf[EbbtideDataIO].getName)
    val extensions = list(conf, "spark.sql.extensions") :+ classOf[EbbtideExtensions].getName
    conf.set("spark.sql.extensions", extensions.distinct.mkString(","))

    Draining.foreach(key => conf.set(key, flag(conf, key, default = true).toString))
    conf.setIfMissing("spark.storage.decommission.replicationReattemptInterval", "500ms")
    if (!flag(conf, "spark.dynamicAllocation.preventShutdownExecutorWithCache", default = true)) {
      val idle = conf.get("spark.dynamicAllocation.executorIdleTimeout", "60s")
      conf.setIfMissing("spark.dynamicAllocation.cachedExecutorIdleTimeout", idle)
    }

    val notDraining = Draining.find(!flag(conf, _, default = true))
    val obstacle = notDraining.map(key => s"$key is false").orElse {
      if (hasStore(conf)) None else Some(s"$Path is not set")
    }
    val isElastic = flag(conf, "spark.dynamicAllocation.enabled", default = false)
    obstacle.filter(_ => isElastic && flag(conf, Service, default = false)).foreach { obstacle =>
      refuse(
        s"$Service turns shuffle tracking off, and $obstacle, so dynamic allocation would " +
          s"release executors whose shuffle data has nowhere to go. Set $Service=false"
      )
    }
    conf.setIfMissing(Tracking, obstacle.nonEmpty.toString)

    val tiers = if (hasStore(conf)) "the local tier and a store" else "the local tier alone"
    val leaving = notDraining.fold("drain")(key => s"do not drain, since $key is false")
    val tracking =
      if (flag(conf, Tracking, default = true)) "on, and holds idle executors" else "off"
    s"Ebbtide uses $tiers. Leaving executors $leaving. Shuffle tracking is $tracking."
  }

  private def refuseConflicts(conf: SparkConf): Unit = {
    val manager = classOf[EbbtideShuffleManager].getName
    if (!namesManager(conf)) {
      refuse(s"spark.plugins names Ebbtide, so $Manager must be $manager")
    }
    conf.set(Manager, manager)
    for (key <- Seq("spark.shuffle.push.enabled", "spark.shuffle.useOldFetchProtocol")) {
      if (flag(conf, key, default = false)) refuse(s"$key does not work with Ebbtide")
    }
    val own = Set(classOf[EbbtideDataIO], classOf[LocalDiskShuffleDataIO]).map(_.getName)
    typed(conf, DataIO).filterNot(own).foreach { other =>
      refuse(s"$DataIO names $other, but Ebbtide must store the shuffle itself")
    }
  }

  private def typed(conf: SparkConf, key: String): Option[String] = typed(conf.getAll.toMap, key)

  private def typed(settings: Iterable[(String, String)], key: String): Option[String] =
    settings.collectFirst {
      case (name, value) if name.trim.equalsIgnoreCase(key) && value.trim.nonEmpty => value.trim
    }

  private def list(conf: SparkConf, key: String): Seq[String] =
    conf.get(key, "").split(',').map(_.trim).filter(_.nonEmpty).toSeq

  private def refuse(message: String): Nothing = throw new IllegalArgumentException(message)
}

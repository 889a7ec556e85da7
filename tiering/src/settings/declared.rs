//! Every setting, declared once. `ebbtide settings` prints the reference page from this list.

/// The prefix under which an unknown key is a mistake.
pub const PREFIX: &str = "spark.remote.shuffle.";

/// A setting.
#[derive(Debug, serde::Serialize)]
pub struct Declared {
    /// Its full name.
    pub key: &'static str,
    /// Its default. One in parentheses is worked out from other facts.
    pub default: &'static str,
    /// Whether each query may set it.
    pub per_query: bool,
    /// What it does.
    pub meaning: &'static str,
}

macro_rules! declare {
    ($($name:ident, $key:literal, $default:literal, $per_query:literal, $meaning:literal;)*) => {
        $(pub(super) const $name: &Declared =
            &Declared { key: $key, default: $default, per_query: $per_query, meaning: $meaning };)*
        /// All settings, in the order of the reference page.
        pub const DECLARED: &[&Declared] = &[$($name),*];
    };
}

declare! {
    PATH, "spark.remote.shuffle.path", "(none)", false,
    "Store URLs, comma-separated. Without one, shuffles stay on the local tier and drain to peers.";
    ENABLED, "spark.remote.shuffle.enabled", "true", true,
    "`false`: new shuffles stay local until a drain or a full disk.";
    LEVEL, "spark.sql.rsm.decisionlayer.enabled.level", "stage", true,
    "`stage`: small stages stay local and large ones go to the store. `none`: all go to the store.";
    THRESHOLD, "spark.remote.shuffle.threshold", "256m", true,
    "A stage or a single map output that writes this much is large.";
    WRITE_THROUGH, "spark.remote.shuffle.writeThrough", "false", true,
    "A task of a large stage succeeds only once its output is durable.";
    SHUFFLE_WRITE, "spark.sql.adaptive.shuffleWrite.enabled", "false", true,
    "Choose each stage's partition count before it is written.";
    CODEGEN, "spark.remote.shuffle.codegen", "true", true,
    "A stage's generated code hands its rows straight to the writer of a hash shuffle.";
    MEMORY, "spark.remote.shuffle.memory", "(a third of the memory overhead)", false,
    "All native buffers of one executor. At least 16m.";
    COMPRESSION, "spark.remote.shuffle.compression", "(follows spark.io.compression.codec)", false,
    "`lz4`, `zstd` or `none`. Snappy and LZF become `lz4`; `spark.shuffle.compress=false`, `none`.";
    MAX_BYTES, "spark.remote.shuffle.local.maxBytes", "(the free space)", false,
    "The local tier's quota per executor, over all of Spark's local directories.";
    MAX_AGE, "spark.remote.shuffle.local.maxAge", "60s", false,
    "The age at which output that a running job or query needs is uploaded.";
    IO, "spark.remote.shuffle.local.io", "auto", false,
    "`uring`, `blocking`, or `auto`: io_uring where the host allows it.";
    MMAP, "spark.remote.shuffle.local.mmap", "(true, except on YARN)", false,
    "Read local files through mappings. YARN counts mapped pages against the container's memory.";
    PAGE_CACHE, "spark.remote.shuffle.local.pageCache", "(half of the free memory)", false,
    "Output goes through the page cache up to this total per executor; the rest is written direct.";
    DRAIN_BUDGET, "spark.remote.shuffle.drainBudget", "20s", false,
    "Output is uploaded early to keep the estimated drain time under this.";
    LEASE_TIMEOUT, "spark.remote.shuffle.leaseTimeout", "24h", false,
    "How long an application may be silent before its objects can be swept.";
    PARTITION_BUFFER, "spark.remote.shuffle.partition.buffersize", "16m", false,
    "The most bytes that one partition buffers before a run is written.";
    BLOCK_SIZE, "spark.remote.shuffle.blocksize", "8m", false,
    "The size of an uploaded part, from 5m to 1g.";
    WRITE_THREADS, "spark.remote.shuffle.write.maxthreads", "(cores x 16)", false,
    "The most upload requests in flight per executor.";
    WRITE_TASKS, "spark.remote.shuffle.write.maxtasks", "16384", false,
    "The most runs queued for upload at once per executor.";
    READ_PARALLEL, "spark.remote.shuffle.read.parallel.enabled", "true", false,
    "`false`: a task has one download at a time, and nothing is read ahead from the store.";
    READ_PARALLELISM, "spark.remote.shuffle.read.parallelism", "4", false,
    "Large downloads in flight per task.";
    READ_QUEUE, "spark.remote.shuffle.read.prefetchqueuesize", "250", false,
    "The most ranges, large or small, that a task reads ahead from the store.";
    READ_THREADS, "spark.remote.shuffle.read.maxthreads", "(cores x 16)", false,
    "The most download requests in flight per executor.";
    RETRIES, "spark.remote.shuffle.retries", "5", false,
    "How often a store request is repeated. Reads go on until `spark.network.timeout`.";
    RETRY_DELAY, "spark.remote.shuffle.retrydelayms", "800", false,
    "The first back-off, in milliseconds.";
    RETRY_MAX_DELAY, "spark.remote.shuffle.retrymaxdelayms", "60000", false,
    "The longest back-off, in milliseconds.";
    DRAIN, "spark.storage.decommission.shuffleBlocks.enabled", "true", false,
    "Drain local-only output when an executor is decommissioned.";
    DRAIN_TO_STORE, "spark.storage.decommission.shuffleBlocks.migrateToFallbackStorage", "true",
    false, "Drain to the store. `false`: drain to peers.";
    DRAIN_CLEANUP, "spark.storage.decommission.shuffleBlocks.cleanup", "true", false,
    "A draining executor deletes its copy of what has moved.";
    STORE_CLEANUP, "spark.storage.decommission.fallbackStorage.cleanUp", "true", false,
    "Delete objects with their shuffle and at stop. `false`: keep them, safe from sweeps.";
    CACHE_HOLDS, "spark.dynamicAllocation.preventShutdownExecutorWithCache", "true", false,
    "`false`: cached blocks do not hold an idle executor.";
    DELTA_CACHE, "spark.dynamicAllocation.excludeDeltaSnapshotCache", "true", false,
    "Delta Lake's snapshot cache does not hold an idle executor.";
}

/// The reference page, in Markdown.
pub fn reference() -> String {
    let row = |setting: &&Declared| {
        let Declared { key, default, per_query, meaning } = setting;
        let default = default
            .strip_prefix('(')
            .and_then(|rest| rest.strip_suffix(')'))
            .map_or_else(|| format!("`{default}`"), String::from);
        format!("| `{key}`{} | {default} | {meaning} |\n", if *per_query { " *" } else { "" })
    };
    format!("{INTRODUCTION}{}", DECLARED.iter().map(row).collect::<String>())
}

const INTRODUCTION: &str = "\
# Settings

<!-- Generated: ebbtide settings > docs/settings.md -->

Settings marked * are read per query, and can be changed with `spark.conf.set`. The rest go in `--conf`.

Case and padding do not matter. Sizes take `k`, `m`, `g` or `t`, as powers of 1024. Times take `ms`, `s`, `m`, `h` or `d`;
a bare number is seconds, or milliseconds where the name ends in `ms`. A bad value, or an unknown key under
`spark.remote.shuffle.`, stops the application at start. [deployment.md](deployment.md) covers Spark's own settings, and
[stores.md](stores.md) Hadoop's.

| Setting | Default | Meaning |
|---|---|---|
";

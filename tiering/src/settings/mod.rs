//! The settings, checked and typed.

mod declared;
mod values;

use std::collections::BTreeMap;
use std::time::Duration;

use declared as d;
pub use declared::{DECLARED, Declared, reference};
use ebbtide_engine::codec::Compression;
use ebbtide_engine::disk::IoChoice;
use serde::{Deserialize, Serialize};
use values::{Count, FLAG, OneOf, Size, Time, Values};

use crate::store::{Store, StoreConfig, Tuning};
use crate::{Error, Result};

const ANY_SIZE: Size = Size(0..=u64::MAX);
const POSITIVE: Count = Count(1..=1 << 20);
const SECONDS: Time = Time("s", Duration::ZERO);
const MILLISECONDS: Time = Time("ms", Duration::ZERO);

/// The facts about a process from which some defaults follow.
#[derive(Clone, Debug, Deserialize)]
pub struct Host {
    /// The cores that it may use.
    pub cores: usize,
    /// The most tasks that it runs at once.
    pub tasks: usize,
    /// The memory that it may use outside the JVM's heap, in bytes.
    pub memory_overhead: u64,
    /// Whether mapped file pages count against its memory limit.
    pub counts_mapped_pages: bool,
}

impl Default for Host {
    fn default() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self { cores, tasks: cores, memory_overhead: 384 << 20, counts_mapped_pages: false }
    }
}

/// The settings that each query may change. A shuffle keeps those it was registered with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Routing {
    /// Whether output may go to the store before a drain or a full disk forces it.
    pub enabled: bool,
    /// Whether every stage counts as large.
    pub everything: bool,
    /// The size from which a stage or an output is large.
    pub threshold: u64,
    /// Whether a large stage's output must be durable before it commits.
    pub write_through: bool,
}

/// Everything that a coordinator or a node is told by its user. [`DECLARED`] has the meanings.
#[derive(Clone)]
#[expect(missing_docs, reason = "each is explained where it is declared")]
pub struct Settings {
    pub path: Option<String>,
    pub routing: Routing,
    pub tasks: usize,
    pub memory: usize,
    pub compression: Compression,
    pub max_bytes: u64,
    pub max_age: Duration,
    pub io: IoChoice,
    pub mmap: bool,
    pub page_cache: Option<u64>,
    pub drain_budget: Duration,
    pub lease_timeout: Duration,
    pub partition_buffer: usize,
    pub part_size: usize,
    pub queued_runs: usize,
    pub read_streams: usize,
    pub read_queue: usize,
    pub drain_to_store: bool,
    pub drain_cleanup: bool,
    pub store_cleanup: bool,
    pub tuning: Tuning,
    /// The most that one reader fetches ahead from peers.
    pub peer_bytes: usize,
    /// How long a peer may refuse connections before its local-only output is given up.
    pub peer_patience: Duration,
    /// What was typed for each setting that a query cannot change.
    fixed: Vec<Option<String>>,
}

impl Settings {
    /// Reads `typed`, which may hold any of Spark's settings. An error names the setting.
    pub fn parse(typed: &BTreeMap<String, String>, host: &Host) -> Result<Self> {
        const IO: OneOf<IoChoice> = OneOf(&[
            ("auto", IoChoice::Auto),
            ("uring", IoChoice::Uring),
            ("blocking", IoChoice::Blocking),
        ]);
        let v = Values::new(typed)?;
        // The Spark plugin acts on these, and they are checked with the rest.
        for flag in [d::SHUFFLE_WRITE, d::CODEGEN, d::DRAIN, d::CACHE_HOLDS, d::DELTA_CACHE] {
            v.get(flag, FLAG)?;
        }
        let path = v.typed(d::PATH.key).map(String::from);
        let requests = |setting| -> Result<usize> {
            Ok(v.optional(setting, POSITIVE)?.map_or(host.cores * 16, |count| count as usize))
        };
        let parallel = v.get(d::READ_PARALLEL, FLAG)?;
        let ahead =
            |setting| v.get(setting, POSITIVE).map(|n| if parallel { n as usize } else { 1 });
        let peer_retries = v.foreign("spark.shuffle.io.maxRetries", Count(0..=i32::MAX))?;
        let peer_wait = v.foreign("spark.shuffle.io.retryWait", SECONDS)?;
        let patience = v.foreign("spark.network.timeout", SECONDS)?;
        Ok(Self {
            routing: routing(&v, path.is_some())?,
            path,
            fixed: fixed().map(|setting| v.typed(setting.key).map(String::from)).collect(),
            tasks: host.tasks.max(1),
            memory: v
                .optional(d::MEMORY, Size(16 << 20..=1 << 40))?
                .unwrap_or((host.memory_overhead / 3).max(16 << 20)) as usize,
            compression: compression(&v)?,
            max_bytes: v.optional(d::MAX_BYTES, ANY_SIZE)?.unwrap_or(u64::MAX),
            max_age: v.get(d::MAX_AGE, SECONDS)?,
            io: v.get(d::IO, IO)?,
            mmap: v.optional(d::MMAP, FLAG)?.unwrap_or(!host.counts_mapped_pages),
            page_cache: v.optional(d::PAGE_CACHE, ANY_SIZE)?,
            drain_budget: v.get(d::DRAIN_BUDGET, SECONDS)?,
            lease_timeout: v.get(d::LEASE_TIMEOUT, Time("s", Duration::from_secs(1)))?,
            partition_buffer: v.get(d::PARTITION_BUFFER, Size(1 << 10..=u64::MAX))? as usize,
            part_size: v.get(d::BLOCK_SIZE, Size(5 << 20..=1 << 30))? as usize,
            queued_runs: v.get(d::WRITE_TASKS, POSITIVE)? as usize,
            read_streams: ahead(d::READ_PARALLELISM)?,
            read_queue: ahead(d::READ_QUEUE)?,
            drain_to_store: v.get(d::DRAIN_TO_STORE, FLAG)?,
            drain_cleanup: v.get(d::DRAIN_CLEANUP, FLAG)?,
            store_cleanup: v.get(d::STORE_CLEANUP, FLAG)?,
            tuning: Tuning {
                retries: v.get(d::RETRIES, Count(0..=1000))? as u32,
                retry_delay: v.get(d::RETRY_DELAY, MILLISECONDS)?,
                retry_max_delay: v.get(d::RETRY_MAX_DELAY, MILLISECONDS)?,
                patience: patience.unwrap_or(Duration::from_secs(120)),
                max_uploads: requests(d::WRITE_THREADS)?,
                max_downloads: requests(d::READ_THREADS)?,
                seed: fastrand::u64(..),
            },
            peer_bytes: v.foreign("spark.reducer.maxSizeInFlight", Mebibytes)?.unwrap_or(48 << 20),
            peer_patience: peer_wait
                .unwrap_or(Duration::from_secs(5))
                .saturating_mul(peer_retries.unwrap_or(3) as u32),
        })
    }

    /// The routing of a query whose session has the settings `typed`.
    pub fn routing_for(&self, typed: &BTreeMap<String, String>) -> Result<Routing> {
        let v = Values::new(typed)?;
        for (Declared { key, .. }, at_start) in fixed().zip(&self.fixed) {
            if v.typed(key).is_some_and(|now| Some(now) != at_start.as_deref()) {
                log::warn!("{key} is read only at start, so this session's value has no effect");
            }
        }
        routing(&v, self.path.is_some())
    }

    /// The store at `path`, if one is set, with Hadoop's `fs.*` settings and this process's
    /// environment.
    pub fn open_store(&self, hadoop: BTreeMap<String, String>) -> Result<Option<Store>> {
        let open = |urls: &String| {
            let config = StoreConfig::new(urls.clone(), hadoop, self.tuning.clone());
            Store::open(&config).map_err(bad_path)
        };
        self.path.as_ref().map(open).transpose()
    }
}

fn fixed() -> impl Iterator<Item = &'static Declared> {
    DECLARED.iter().copied().filter(|setting| !setting.per_query)
}

/// Blames the `path` setting for a store that cannot be used.
pub(crate) fn bad_path(cause: impl std::fmt::Display) -> Error {
    Error::Invalid(format!("{} cannot be used: {cause}", d::PATH.key))
}

fn routing(v: &Values, has_store: bool) -> Result<Routing> {
    let routing = Routing {
        enabled: v.get(d::ENABLED, FLAG)? && has_store,
        everything: v.get(d::LEVEL, OneOf(&[("stage", false), ("none", true)]))?,
        threshold: v.get(d::THRESHOLD, ANY_SIZE)?,
        write_through: v.get(d::WRITE_THROUGH, FLAG)?,
    };
    if routing.write_through && !has_store {
        return Err(Error::Invalid(format!("{} needs {}", d::WRITE_THROUGH.key, d::PATH.key)));
    }
    Ok(routing)
}

fn compression(v: &Values) -> Result<Compression> {
    const CHOICES: OneOf<Option<bool>> =
        OneOf(&[("lz4", Some(false)), ("zstd", Some(true)), ("none", None)]);
    let zstd = match v.optional(d::COMPRESSION, CHOICES)? {
        Some(choice) => choice,
        None => v.foreign("spark.shuffle.compress", FLAG)?.unwrap_or(true).then(|| {
            let codec = v.typed("spark.io.compression.codec").unwrap_or_default();
            codec.to_ascii_lowercase().contains("zstd")
        }),
    };
    let level = v.foreign("spark.io.compression.zstd.level", Count(-131_072..=22))?;
    Ok(match zstd {
        Some(true) => Compression::Zstd(level.unwrap_or(1)),
        Some(false) => Compression::Lz4,
        None => Compression::None,
    })
}

/// A size whose bare number counts MiB.
struct Mebibytes;

impl values::Kind<usize> for Mebibytes {
    fn parse(&self, text: &str) -> Option<usize> {
        let bare = text.parse::<usize>().ok().map(|mebibytes| mebibytes.saturating_mul(1 << 20));
        bare.or_else(|| Some(ANY_SIZE.parse(text)? as usize))
    }

    fn expected(&self) -> String {
        ANY_SIZE.expected()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(pairs: &[(&str, &str)]) -> Result<Settings> {
        let typed = pairs.iter().map(|(key, value)| (key.to_string(), value.to_string()));
        Settings::parse(&typed.collect(), &Host::default())
    }

    fn refusal(key: &str, value: &str) -> String {
        parse(&[(key, value)]).err().unwrap().to_string()
    }

    #[test]
    fn sizes_and_times_are_read_as_people_type_them() {
        for size in ["1g", "1G", "1gb", " 1 GiB ", "1024m", "1073741824", "1.0g"] {
            assert_eq!(parse(&[(d::MAX_BYTES.key, size)]).unwrap().max_bytes, 1 << 30, "{size}");
        }
        for time in ["2m", "2M", "2min", "120", " 120 s", "120000ms"] {
            assert_eq!(parse(&[(d::MAX_AGE.key, time)]).unwrap().max_age.as_secs(), 120, "{time}");
        }
    }

    #[test]
    fn case_and_padding_do_not_matter_and_blank_is_unset() {
        let typed = [("spark.remote.shuffle.WRITETHROUGH ", " TRUE"), (d::PATH.key, "/x")];
        assert!(parse(&typed).unwrap().routing.write_through);
        assert_eq!(parse(&[(d::PATH.key, " ")]).unwrap().path, None);
    }

    #[test]
    fn a_bad_value_or_key_is_refused_by_name() {
        for setting in DECLARED.iter().filter(|setting| setting.key != d::PATH.key) {
            assert!(refusal(setting.key, "-1x").starts_with(setting.key), "{}", setting.key);
        }
        assert!(refusal("spark.remote.shuffle.treshold", "1g").ends_with("shuffle.threshold?"));
        assert!(refusal(d::BLOCK_SIZE.key, "1m").contains("from 5242880"));
        assert!(refusal(d::WRITE_THROUGH.key, "true").ends_with(d::PATH.key));
    }

    #[test]
    fn the_codec_follows_spark_unless_it_is_set() {
        let codec = |pairs: &[_]| parse(pairs).unwrap().compression;
        for (name, expected) in [
            ("lz4", Compression::Lz4),
            ("snappy", Compression::Lz4),
            ("lzf", Compression::Lz4),
            ("ZSTD", Compression::Zstd(1)),
            ("org.apache.spark.io.ZStdCompressionCodec", Compression::Zstd(1)),
        ] {
            assert_eq!(codec(&[("spark.io.compression.codec", name)]), expected);
        }
        let off = ("spark.shuffle.compress", "false");
        assert_eq!(codec(&[off]), Compression::None);
        assert_eq!(codec(&[off, (d::COMPRESSION.key, "lz4")]), Compression::Lz4);
    }

    #[test]
    fn the_reference_page_is_current() {
        assert_eq!(include_str!("../../../docs/settings.md"), reference());
    }

    #[test]
    fn store_tuning_reaches_the_store_layer() {
        let tuning = parse(&[
            (d::RETRIES.key, "2"),
            (d::RETRY_DELAY.key, "30"),
            (d::RETRY_MAX_DELAY.key, "4s"),
            (d::WRITE_THREADS.key, "5"),
            (d::READ_THREADS.key, "6"),
            ("spark.network.timeout", "7"),
        ]);
        let t = tuning.unwrap().tuning;
        assert_eq!((t.retries, t.max_uploads, t.max_downloads), (2, 5, 6));
        let times = [t.retry_delay, t.retry_max_delay, t.patience];
        assert_eq!(times.map(|time| time.as_millis()), [30, 4000, 7000]);
    }
}

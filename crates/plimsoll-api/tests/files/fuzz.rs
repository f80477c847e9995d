//! Damaged input gives an error or a usable object, and never a panic. `PROPTEST_CASES` makes the search longer.

use jiff::Timestamp;
use plimsoll_api::config::Config;
use plimsoll_api::manifests;
use plimsoll_core::engine::{Engine, Input};
use plimsoll_core::object::Object;
use plimsoll_core::quantity::Quantity;
use plimsoll_core::scheduling::{Backoff, Profiles};
use plimsoll_core::units::parse_duration;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};
use std::path::Path;
use std::sync::LazyLock;

use crate::{cluster, read};

static CLUSTER: LazyLock<Value> = LazyLock::new(|| cluster().into());
static CONFIG: LazyLock<Value> =
    LazyLock::new(|| serde_saphyr::from_str(include_str!("../samples/config.yaml")).unwrap());

fn cases(usual: u32) -> ProptestConfig {
    let cases = std::env::var("PROPTEST_CASES").map_or(usual, |cases| cases.parse().unwrap());
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(9), failure_persistence: None, ..ProptestConfig::default() }
}

fn extremes() -> impl Strategy<Value = Value> {
    let extremes = json!([
        null,
        true,
        0,
        -1,
        1,
        100,
        65535,
        i32::MAX,
        i32::MIN,
        u32::MAX,
        i64::MAX,
        i64::MIN,
        1e308,
        1e-308,
        "",
        "0",
        "-1",
        "8Ei",
        "1e18",
        "1n",
        "100%",
        "4294967295%",
        "é\n\u{0}",
        "9999-12-30T00:00:00Z",
        "0001-01-01T00:00:00Z",
        "87840h",
        [],
        {},
        [null],
        [{}],
    ]);
    select(extremes.as_array().unwrap().clone())
}

/// The JSON pointer of every value within `value`.
fn places(value: &Value) -> Vec<String> {
    let fields = value.as_object().into_iter().flatten().map(|(name, field)| (name.replace('/', "~1"), field));
    let items = value.as_array().into_iter().flatten().enumerate().map(|(index, item)| (index.to_string(), item));
    let within =
        |(step, inner)| places(inner).into_iter().chain([String::new()]).map(move |rest| format!("/{step}{rest}"));
    fields.chain(items).flat_map(within).collect()
}

fn damaged(sample: &'static Value) -> impl Strategy<Value = Value> {
    prop::collection::vec((select(places(sample)), extremes()), 1..4).prop_map(|changes| {
        let mut value = sample.clone();
        for (place, extreme) in changes {
            value.pointer_mut(&place).into_iter().for_each(|old| *old = extreme.clone());
        }
        value
    })
}

/// Takes in each object that can be read, and places the pods. Returns how many attempts that took.
fn schedule(objects: &Value, config: Config) -> usize {
    let (now, file) = (Timestamp::from_second(1_741_089_600).unwrap(), tempfile::NamedTempFile::new().unwrap());
    let mut engine = Engine::new(Profiles::new(config.profiles).serving_all(), Backoff::default());
    std::fs::write(&file, json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string()).unwrap();
    let _ = manifests::read(&[file.path().into()], "default", |object| engine.handle(now, Input::Apply(object)));
    for mut pod in engine.model().cluster().missing_replicas().unwrap_or_default().into_iter().take(20) {
        let _ = engine.model().cluster().admit(&mut pod);
        engine.handle(now, Input::Apply(Object::Pod(pod)));
    }
    engine.tick(now);
    std::iter::from_fn(|| engine.schedule(now)).count()
}

#[test]
fn the_undamaged_samples_get_as_far_as_scheduling() {
    let config = Config::parse(Path::new("config"), &CONFIG.to_string()).unwrap();
    assert!(schedule(&CLUSTER, config) >= 5);
}

proptest! {
    #![proptest_config(cases(100))]

    #[test]
    fn no_extreme_value_in_an_object_makes_scheduling_panic(objects in damaged(&CLUSTER)) {
        schedule(&objects, Config::default());
    }

    #[test]
    fn no_extreme_value_in_a_configuration_does(config in damaged(&CONFIG)) {
        match Config::parse(Path::new("config"), &config.to_string()) {
            Ok(config) => prop_assert!(schedule(&CLUSTER, config) > 0),
            Err(error) => prop_assert!(error.to_string().starts_with("config: ")),
        }
    }

    #[test]
    fn damaged_yaml_is_read_or_refused_in_one_short_line(
        edits in prop::collection::vec((any::<Index>(), select(b"\0\t\n\r \"'#&*!|>%-:,[]{}?\\\xff".as_slice())), 1..5),
    ) {
        let mut text = crate::CLUSTER.as_bytes()[..1500].to_vec();
        edits.into_iter().for_each(|(place, byte)| *place.get_mut(&mut text) = byte);
        let error = read(text).err().unwrap_or_default();
        prop_assert!(error.len() < 500 && !error.contains('\n'), "{error}");
    }
}

proptest! {
    #![proptest_config(cases(2000))]

    #[test]
    fn a_quantity_that_is_read_prints_as_itself(text in r"[-+ ]?[0-9]{0,22}\.?[0-9]{0,22}([KMGTPE]i?|[numk]|[eE][-+]?[0-9]{0,12}|\PC)?") {
        if let Ok(quantity) = text.parse::<Quantity>() {
            prop_assert_eq!(quantity.to_string().parse(), Ok(quantity));
            prop_assert!(quantity < Quantity::ZERO || quantity.millis() >= quantity.units());
        }
    }

    #[test]
    fn a_quantity_is_its_number_times_its_suffix(
        thousandths in 0..1_000_000_000_i64,
        (suffix, factor) in select(vec![("", 1), ("k", 1000), ("Ki", 1 << 10), ("M", 1_000_000), ("Gi", 1 << 30), ("e2", 100)]),
    ) {
        let text = format!("{}.{:03}{suffix}", thousandths / 1000, thousandths % 1000);
        prop_assert_eq!(text.parse(), Ok(Quantity::from_millis(thousandths * factor)));
    }

    #[test]
    fn a_duration_that_is_read_can_be_added_to_the_time(text in r"[-+]?([0-9]{0,20}(\.[0-9]{0,12})?(h|m|s|ms|us|µs|ns|d|\PC)){0,3}") {
        if let Ok(duration) = parse_duration(&text) {
            prop_assert!(Timestamp::from_second(4_000_000_000).unwrap().checked_add(duration).is_ok());
        }
    }
}

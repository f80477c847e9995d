//! Stock plugins under the names that they had before v1. Ignoring such a name would leave its successor running.

use itertools::Itertools;
use plimsoll_core::scheduling::Point;
use serde_json::{Map, Value, json};

use super::file::{Listed, PluginConfig, ProfileFile, Slot};
use crate::decode::InvalidField;

const FIT: &str = "NodeResourcesFit";
const SPREAD: &str = "PodTopologySpread";
const SCORE: Slot = Slot(Some(Point::Score));
const SELECTOR_SPREAD: [&str; 2] = ["SelectorSpread", "DefaultPodTopologySpread"];
const VOLUME_LIMITS: [&str; 4] = ["EBSLimits", "GCEPDLimits", "AzureDiskLimits", "CinderLimits"];

/// The scores that became strategies of NodeResourcesFit.
const STRATEGIES: [(&str, &str); 3] = [
    ("NodeResourcesLeastAllocated", "LeastAllocated"),
    ("NodeResourcesMostAllocated", "MostAllocated"),
    ("RequestedToCapacityRatio", "RequestedToCapacityRatio"),
];

/// Rewrites a profile in today's names.
pub(super) fn translate(profile: &mut ProfileFile, warnings: &mut Vec<String>) -> Result<(), InvalidField> {
    merge_strategies(profile)?;
    merge_selector_spread(profile);
    for set in profile.plugins.values_mut() {
        if set.enabled.extract_if(.., |listed| listed.name == "NodePreferAvoidPods").count() > 0 {
            warnings.push("NodePreferAvoidPods is ignored: use taints".into());
        }
        for list in [&mut set.enabled, &mut set.disabled] {
            rename(list, &VOLUME_LIMITS, "NodeVolumeLimits");
        }
    }
    Ok(())
}

fn rename(list: &mut Vec<Listed>, old: &[&str], new: &str) {
    let renamed = list.extract_if(.., |listed| old.contains(&listed.name.as_str())).collect_vec();
    if let Some(first) = renamed.first().filter(|_| !list.iter().any(|listed| listed.name == new)) {
        list.push(Listed { name: new.into(), weight: first.weight });
    }
}

fn merge_strategies(profile: &mut ProfileFile) -> Result<(), InvalidField> {
    let old_names = STRATEGIES.map(|(name, _)| name);
    let old_args =
        profile.plugin_config.extract_if(.., |config| old_names.contains(&config.name.as_str())).collect_vec();
    let score = profile.plugins.entry(SCORE).or_default();
    let enabled = STRATEGIES.iter().filter(|(name, _)| score.enabled.iter().any(|listed| listed.name == *name));
    let chosen = enabled.at_most_one().map_err(|_| {
        InvalidField::new("plugins.score.enabled", format!("only one of {} can be enabled", old_names.join(", ")))
    })?;
    rename(&mut score.enabled, &old_names, FIT);
    rename(&mut score.disabled, &old_names[..1], FIT);

    let (name, strategy) = chosen.unwrap_or(&STRATEGIES[0]);
    let given = old_args.into_iter().find(|config| config.name == *name).map(|config| config.args);
    if chosen.is_some() || given.is_some() {
        let mut settings = given.unwrap_or_default();
        settings.retain(|key, _| key != "apiVersion" && key != "kind");
        if let Some(shape) = settings.remove("shape") {
            settings.insert("requestedToCapacityRatio".into(), json!({"shape": shape}));
        }
        settings.insert("type".into(), json!(strategy));
        args_of(profile, FIT).insert("scoringStrategy".into(), settings.into());
    }
    Ok(())
}

fn merge_selector_spread(profile: &mut ProfileFile) {
    let mut is_off = false;
    for set in profile.plugins.values_mut() {
        let lists = |list: &[Listed]| list.iter().any(|listed| SELECTOR_SPREAD.contains(&listed.name.as_str()));
        is_off |= lists(&set.disabled) && !lists(&set.enabled);
        rename(&mut set.enabled, &SELECTOR_SPREAD, SPREAD);
    }
    if is_off {
        args_of(profile, SPREAD).entry("defaultingType").or_insert("List".into());
    }
}

fn args_of<'a>(profile: &'a mut ProfileFile, plugin: &str) -> &'a mut Map<String, Value> {
    let configs = &mut profile.plugin_config;
    let index = configs.iter().position(|config| config.name == plugin).unwrap_or_else(|| {
        configs.push(PluginConfig { name: plugin.into(), args: Map::new() });
        configs.len() - 1
    });
    &mut configs[index].args
}

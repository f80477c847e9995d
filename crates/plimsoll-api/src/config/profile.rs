//! Merging a profile's plugin lists with the defaults, by kube-scheduler's rules.

use itertools::Itertools;
use plimsoll_core::scheduling::{Plugin, Point, Profile, plugins};
use std::collections::BTreeMap;

use super::file::{Listed, PluginSet, ProfileFile, Slot};
use super::{args, legacy};
use crate::batch::SCHEDULER_NAMES;
use crate::decode::InvalidField;
use crate::wire::Within;

pub(super) fn build_all(
    files: Vec<ProfileFile>,
    is_old_version: bool,
    warnings: &mut Vec<String>,
) -> Result<Vec<Profile>, InvalidField> {
    let (sole, mut first_sorts) = (files.len() == 1, None);
    let mut profiles: Vec<Profile> = Vec::new();
    for (index, mut file) in files.into_iter().enumerate() {
        let mut build = || {
            let name = file.scheduler_name.take().or(sole.then(|| "default-scheduler".into())).unwrap_or_default();
            if name.is_empty() || profiles.iter().any(|earlier| *earlier.name() == name) {
                return Err(InvalidField::new("schedulerName", "each profile needs a name of its own"));
            }
            if is_old_version {
                legacy::translate(&mut file, warnings)?;
            }
            // Such a profile stands in for a scheduler that has gangs and queues, which kube-scheduler's defaults lack.
            if SCHEDULER_NAMES.contains(&name.as_str()) && file.plugins.is_empty() && file.plugin_config.is_empty() {
                return Ok(Profile::packing(name));
            }
            let profile = build(name, &file)?;
            if file
                .plugin_config
                .iter()
                .any(|config| config.args.get("preemptionMode").is_some_and(|mode| mode == "Enabled"))
            {
                warnings.push(
                    "NodeResourceTopologyMatch: preemptionMode is ignored: no pod is preempted to free a NUMA zone"
                        .into(),
                );
            }
            if *first_sorts.get_or_insert_with(|| queue_sorts(&profile)) != queue_sorts(&profile) {
                return Err(InvalidField::new(
                    "plugins.queueSort",
                    "all profiles share one queue, and must sort it alike",
                ));
            }
            Ok(profile)
        };
        let profile = build().map_err(|error| error.within(format!("profiles[{index}]")))?;
        profiles.push(profile);
    }
    Ok(profiles)
}

fn queue_sorts(profile: &Profile) -> Vec<&'static str> {
    profile.at(Point::QueueSort).map(|(plugin, _)| plugin.name()).collect()
}

fn build(name: String, file: &ProfileFile) -> Result<Profile, InvalidField> {
    let plugins = instantiate(file)?;
    let nothing = PluginSet::default();
    let set = |slot| file.plugins.get(&slot).unwrap_or(&nothing);
    let everywhere = multi_point(set(Slot::MULTI_POINT));

    let mut profile = Profile::empty(name);
    for (_, point) in Slot::POINTS {
        let here = set(Slot(Some(point)));
        let inherited = everywhere.iter().filter(|listed| plugins[&listed.name].points().contains(&point));
        let inherited = inherited.filter(|listed| !here.disables(&listed.name)).collect_vec();
        let is_inherited = |listed: &&Listed| inherited.iter().any(|other| other.name == listed.name);
        let (first, last): (Vec<_>, Vec<_>) = here.enabled.iter().partition(is_inherited);
        for listed in first.into_iter().chain(inherited.iter().copied()).chain(last).unique_by(|listed| &listed.name) {
            profile.enable(point, plugins[&listed.name].clone(), listed.weight.map_or(1, |weight| weight.0.max(1)));
        }
    }
    // Upstream holds an incomplete gang back at permit even without its preFilter. Here that is where it is held.
    if profile.at(Point::Permit).any(|(plugin, _)| plugin.name() == plugins::Coscheduling::NAME) {
        profile.enable(Point::PreFilter, plugins[plugins::Coscheduling::NAME].clone(), 1);
    }
    // Fair sharing decides for the pods that have a queue, and leaves only the others to DefaultPreemption.
    let shares_fairly = file.plugin_config.iter().any(|it| it.args.get("fairSharing").is_some_and(|on| on == true));
    if shares_fairly && profile.at(Point::PostFilter).any(|(plugin, _)| plugin.name() == "DefaultPreemption") {
        profile.disable(Point::PostFilter, "DefaultPreemption");
        profile.enable(Point::PostFilter, plugins["DefaultPreemption"].clone(), 1);
    }
    match queue_sorts(&profile).as_slice() {
        [_] if profile.at(Point::Bind).next().is_some() => Ok(profile),
        [_] => Err(InvalidField::new("plugins.bind", "DefaultBinder must be enabled")),
        sorts => {
            Err(InvalidField::new("plugins.queueSort", format!("exactly one plugin must be enabled, not {sorts:?}")))
        }
    }
}

/// The defaults less those disabled, with each enabled entry in the place of its namesake or else at the end.
fn multi_point(set: &PluginSet) -> Vec<Listed> {
    let defaults = plugins::stock().into_iter().filter(|(plugin, _)| !set.disables(plugin.name()));
    let mut merged = defaults
        .map(|(plugin, weight)| Listed { name: plugin.name().into(), weight: Some(Within(weight)) })
        .collect_vec();
    for listed in &set.enabled {
        match merged.iter_mut().find(|default| default.name == listed.name) {
            Some(default) => *default = listed.clone(),
            None => merged.push(listed.clone()),
        }
    }
    merged
}

/// Every plugin that the profile could run, with its args, by name.
fn instantiate(file: &ProfileFile) -> Result<BTreeMap<String, Box<dyn Plugin>>, InvalidField> {
    let mut plugins = BTreeMap::new();
    for (index, config) in file.plugin_config.iter().enumerate() {
        let here = |error: InvalidField| error.within(format!("pluginConfig[{index}]"));
        let plugin = args::build(&config.name, config.args.clone()).map_err(here)?;
        if plugins.insert(config.name.clone(), plugin).is_some() {
            return Err(here(InvalidField::new("name", format!("{} is configured twice", config.name))));
        }
    }
    for (slot, set) in &file.plugins {
        for (index, Listed { name, .. }) in set.enabled.iter().enumerate() {
            let here = |error: InvalidField| error.within(format!("plugins.{}.enabled[{index}]", slot.key()));
            if !plugins.contains_key(name) {
                plugins.insert(name.clone(), args::build(name, Default::default()).map_err(here)?);
            }
            if slot.0.is_some_and(|point| !plugins[name].points().contains(&point)) {
                return Err(here(InvalidField::new("name", format!("{name} is not a {} plugin", slot.key()))));
            } else if set.enabled[..index].iter().any(|earlier| earlier.name == *name) {
                return Err(here(InvalidField::new("name", format!("{name} is enabled twice"))));
            }
        }
    }
    for (plugin, _) in plugins::stock() {
        plugins.entry(plugin.name().into()).or_insert(plugin);
    }
    Ok(plugins)
}

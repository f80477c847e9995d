//! The args of the plugins that read measured load.

use plimsoll_core::load::{Access, LoadSource, Provider, Secret};
use plimsoll_core::object::ResourceList;
use plimsoll_core::scheduling::plugins::{LoadCeiling, LoadVariationRiskBalancing, TargetLoadPacking};
use plimsoll_core::units::Millicores;
use serde::Deserialize;
use serde_json::Value;

use super::{Args, Built};
use crate::decode::InvalidField;
use crate::wire::Within;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct MetricProvider {
    r#type: ProviderType,
    address: String,
    /// Of any type, because a decoding error would print it.
    token: Value,
    insecure_skip_verify: bool,
    selector: String,
    /// Of any type, like the token, and so is the next.
    headers: Value,
    basic_auth: Value,
}

impl MetricProvider {
    fn access(&self) -> Result<Access, InvalidField> {
        let mut access = Access::default();
        access.selector.clone_from(&self.selector);
        if self.token.is_object() {
            access.token = Some(secret("token", &self.token)?);
        }
        match &self.headers {
            Value::Null => {}
            Value::Object(headers) => {
                for (name, value) in headers {
                    access.headers.insert(name.clone(), secret(&format!("headers.{name}"), value)?);
                }
            }
            _ => return Err(InvalidField::new("metricProvider.headers", "it must map names to values")),
        }
        access.basic_auth = match (&self.basic_auth, &self.basic_auth["username"]) {
            (Value::Null, _) => None,
            (Value::Object(fields), Value::String(user)) if fields.len() == 2 && fields.contains_key("password") => {
                Some((user.clone(), secret("basicAuth.password", &fields["password"])?))
            }
            _ => {
                let message = "it must have just a username, which is a string, and a password";
                return Err(InvalidField::new("metricProvider.basicAuth", message));
            }
        };
        Ok(access)
    }
}

fn secret(key: &str, value: &Value) -> Result<Secret, InvalidField> {
    let place = value.as_object().filter(|fields| fields.len() == 1).and_then(|fields| fields.iter().next());
    match (value, place) {
        (Value::String(text), _) => Ok(Secret::Literal(text.clone())),
        (_, Some((kind, Value::String(path)))) if kind == "file" => Ok(Secret::File(path.into())),
        (_, Some((kind, Value::String(name)))) if kind == "env" => Ok(Secret::Env(name.clone())),
        _ => Err(InvalidField::new(
            format!("metricProvider.{key}"),
            "it must be a string, {file: PATH} or {env: VARIABLE}",
        )),
    }
}

#[derive(Default, Deserialize)]
enum ProviderType {
    #[default]
    #[serde(alias = "")]
    KubernetesMetricsServer,
    Prometheus,
    SignalFx,
}

fn source(watcher_address: String, provider: MetricProvider) -> Result<LoadSource, InvalidField> {
    let url = |key: &str, address: &str| match address.trim().split_once("://") {
        Some(("http" | "https", rest)) if !rest.is_empty() => Ok(address.trim().to_owned()),
        _ => Err(InvalidField::new(key, "it must be a URL that starts with http:// or https://")),
    };
    let access = provider.access()?;
    if access != Access::default()
        && !(watcher_address.is_empty() && matches!(provider.r#type, ProviderType::Prometheus))
    {
        let message =
            "selector, headers, basicAuth and a token from a file or variable are only for the type Prometheus";
        return Err(InvalidField::new("metricProvider", message));
    }
    if !watcher_address.is_empty() {
        let address = url("watcherAddress", &watcher_address)?;
        return Ok(LoadSource::Watcher(Provider { address, ..Provider::default() }));
    }
    let token = match &provider.token {
        Value::Null | Value::Object(_) => None,
        Value::String(token) => Some(token.trim().to_owned()).filter(|token| !token.is_empty()),
        _ => return Err(InvalidField::new("metricProvider.token", "it must be a string")),
    };
    let at = |default: &str| {
        let address =
            url("metricProvider.address", if provider.address.is_empty() { default } else { &provider.address })?;
        Ok(Provider {
            address,
            token: token.clone(),
            insecure_skip_verify: provider.insecure_skip_verify,
            access: access.clone(),
        })
    };
    match provider.r#type {
        ProviderType::KubernetesMetricsServer => Ok(LoadSource::MetricsServer),
        ProviderType::Prometheus => at("http://prometheus-k8s:9090").map(LoadSource::Prometheus),
        ProviderType::SignalFx if token.is_none() => {
            Err(InvalidField::new("metricProvider.token", "SignalFx needs one"))
        }
        ProviderType::SignalFx => at("https://api.signalfx.com").map(LoadSource::SignalFx),
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct TargetLoadPackingArgs {
    watcher_address: String,
    metric_provider: MetricProvider,
    target_utilization: i64,
    default_requests: Option<ResourceList>,
    default_requests_multiplier: Option<String>,
}

impl Args for TargetLoadPackingArgs {
    fn build(self) -> Built {
        let target = match self.target_utilization {
            ..=0 => 40,
            percent @ ..=100 => percent as u8,
            _ => return Err(InvalidField::new("targetUtilization", "it is a percentage, so at most 100")),
        };
        let multiplier = self.default_requests_multiplier.map_or(Ok(1.5), |text| text.parse::<f64>());
        let multiplier = multiplier.ok().filter(|number| number.is_finite() && *number >= 0.0).ok_or_else(|| {
            InvalidField::new("defaultRequestsMultiplier", "it must be a number that is not negative, such as \"1.5\"")
        })?;
        let request = self.default_requests.map_or(Millicores(1000), |list| list.cpu().unwrap_or_default());
        Ok(Box::new(TargetLoadPacking::new(
            source(self.watcher_address, self.metric_provider)?,
            target,
            request,
            multiplier,
        )))
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct LoadVariationRiskBalancingArgs {
    watcher_address: String,
    metric_provider: MetricProvider,
    safe_variance_margin: Option<f64>,
    safe_variance_sensitivity: Option<f64>,
}

impl Args for LoadVariationRiskBalancingArgs {
    fn build(self) -> Built {
        let [margin, sensitivity] = [self.safe_variance_margin, self.safe_variance_sensitivity]
            .map(|given| given.filter(|&number| number >= 0.0).unwrap_or(1.0));
        Ok(Box::new(LoadVariationRiskBalancing::new(
            source(self.watcher_address, self.metric_provider)?,
            margin,
            sensitivity,
        )))
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct LoadCeilingArgs {
    watcher_address: String,
    metric_provider: MetricProvider,
    cpu_percent: Option<Within<1, 100>>,
    memory_percent: Option<Within<1, 100>>,
}

impl Args for LoadCeilingArgs {
    fn build(self) -> Built {
        let cpu = self.cpu_percent.map_or(LoadCeiling::CPU_PERCENT, |percent| percent.0 as u8);
        let memory = self.memory_percent.map_or(LoadCeiling::MEMORY_PERCENT, |percent| percent.0 as u8);
        Ok(Box::new(LoadCeiling::new(source(self.watcher_address, self.metric_provider)?, cpu, memory)))
    }
}

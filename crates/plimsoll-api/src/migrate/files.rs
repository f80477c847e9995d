//! The autoscalers among manifests, as they are written.

use plimsoll_core::object::Kind;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::path::PathBuf;

use crate::decode::InvalidField;
use crate::manifests::{InvalidFile, each_document_under};

/// Reads the HPAs, VPAs and ScaledObjects in files, folders and `-`. Of two with one name, the later wins.
/// Of a workload that one of them may have as its target, only the name and the replicas are kept.
///
/// With a `namespace`, those that name none get it and those of any other are left out.
pub fn read_files(paths: &[PathBuf], namespace: Option<&str>) -> Result<Vec<Value>, InvalidFile> {
    let mut found = BTreeMap::new();
    each_document_under(paths, &mut |document| {
        if document.is_snapshot() {
            let problem = "a snapshot lacks the autoscalers' metrics and policies: leave out -f to read the cluster";
            return Err(document.invalid(InvalidField::new("", problem)));
        }
        let resource = document.resource().map_err(|problem| document.invalid(problem))?;
        let mut object: Value = match resource.map(|resource| resource.kind) {
            Some(Kind::HorizontalPodAutoscaler | Kind::VerticalPodAutoscaler | Kind::ScaledObject) => {
                document.parse()?
            }
            Some(Kind::Workload(_)) => match document.parse::<Value>() {
                Ok(it) if it["metadata"]["name"].is_string() => {
                    let metadata = json!({"name": it["metadata"]["name"], "namespace": it["metadata"]["namespace"]});
                    json!({"metadata": metadata, "spec": {"replicas": it["spec"]["replicas"]}})
                }
                _ => return Ok(()),
            },
            _ => return Ok(()),
        };
        let field = |key| object["metadata"][key].as_str().filter(|text| !text.is_empty()).map(str::to_owned);
        let name =
            field("name").ok_or_else(|| document.invalid(InvalidField::new("metadata.name", "it is missing")))?;
        let own = field("namespace").or(namespace.map(str::to_owned));
        if namespace.is_none() || own.as_deref() == namespace {
            // The items of a typed List name no kind.
            object["kind"] = document.kind.as_str().into();
            object["metadata"]["namespace"] = own.clone().into();
            found.insert((document.kind, own, name), object);
        }
        Ok(())
    })?;
    Ok(found.into_values().collect())
}

//! Files as people have them, files past the limits, and snapshots.

mod forms;
mod fuzz;
mod limits;
mod snapshot;

use plimsoll_api::manifests;
use plimsoll_core::object::Object;
use serde_json::Value;

const CLUSTER: &str = include_str!("../samples/cluster.yaml");

/// What a file is read as: each object in its debug form, or the error without the file's name.
fn read(contents: impl AsRef<[u8]>) -> Result<Vec<String>, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, contents).unwrap();
    let mut objects = Vec::new();
    let outcome = manifests::read(&[file.path().into()], "default", |mut object| {
        // Only the live controller has a use for these.
        if let Object::Node(node) = &mut object {
            node.addresses = Default::default();
        }
        objects.push(format!("{object:?}"));
    });
    let outcome = outcome.and_then(|others| others.into_iter().find_map(|other| other.flaw).map_or(Ok(()), Err));
    outcome.map(|()| objects).map_err(|error| error.to_string().replace(&format!("{}: ", file.path().display()), ""))
}

fn cluster() -> Vec<Value> {
    serde_saphyr::from_multiple(CLUSTER).unwrap()
}

//! Plimsoll with a node provider of its own: a rack of servers that are switched on and off.
//!
//! Each file in the folder `$RACK` stands for a server, which registers as the node of the same name. It holds `on` or
//! `off`, and whatever drives the power follows it. The program takes every command and flag of `plimsoll`:
//!
//! ```sh
//! mkdir rack && echo off | tee rack/server-{1,2,3}
//! RACK=rack cargo run --example provider -- plan
//! ```

use async_trait::async_trait;
use plimsoll::Provider;
use plimsoll_core::engine::WriteFailure;
use plimsoll_core::nodes::{Instance, Inventory, NodeGroup};
use plimsoll_core::object::{Name, Node, PODS, Resources};
use plimsoll_core::units::{Bytes, Millicores};
use std::{env, fs, io, path::PathBuf, process::ExitCode, sync::Arc};

struct Rack(PathBuf);

impl Rack {
    /// The servers that are in this state.
    fn servers(&self, state: &str) -> Result<Vec<Name>, WriteFailure> {
        let unread = |error: io::Error| WriteFailure::Refused(format!("{}: {error}", self.0.display()));
        let mut servers = Vec::new();
        for file in fs::read_dir(&self.0).map_err(unread)? {
            let file = file.map_err(unread)?;
            if fs::read_to_string(file.path()).map_err(unread)?.trim() == state {
                servers.push(file.file_name().to_string_lossy().into());
            }
        }
        Ok(servers)
    }

    fn switch(&self, server: &str, state: &str) -> Result<(), WriteFailure> {
        fs::write(self.0.join(server), state).map_err(|error| WriteFailure::Unknown(format!("{server}: {error}")))
    }
}

#[async_trait]
impl Provider for Rack {
    async fn inventory(&mut self, nodes: &[Arc<Node>]) -> Result<Inventory, WriteFailure> {
        let (on, off) = (self.servers("on")?, self.servers("off")?);
        let size = Resources::new(Millicores(16_000), Bytes(64 << 30)).with(PODS, 110);
        let instance = |server: &Name| Instance {
            id: server.clone(),
            node: nodes.iter().map(|node| node.name()).find(|&name| name == server).cloned(),
            ..Instance::default()
        };
        let group = NodeGroup {
            id: "rack".into(),
            max_size: (on.len() + off.len()) as u32,
            target_size: on.len() as u32,
            template: Some(Arc::new(Node { capacity: size.clone(), allocatable: size, ..Node::default() })),
            instances: on.iter().map(instance).collect(),
            ..NodeGroup::default()
        };
        Ok(Inventory { groups: vec![group], ..Inventory::default() })
    }

    /// A server is listed from the moment that it is switched on, so there is never a request to withdraw.
    async fn resize(&mut self, _: &str, from: u32, to: u32) -> Result<(), WriteFailure> {
        let wanted = to.saturating_sub(from) as usize;
        self.servers("off")?.iter().take(wanted).try_for_each(|server| self.switch(server, "on"))
    }

    async fn delete(&mut self, _: &str, server: &Instance, _: Option<&Node>) -> Result<(), WriteFailure> {
        self.switch(&server.id, "off")
    }
}

fn main() -> ExitCode {
    plimsoll::main_with_provider(|| Box::new(Rack(env::var_os("RACK").unwrap_or("rack".into()).into())))
}

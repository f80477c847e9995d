mod lending;
mod scheduling;
mod vectors;

use std::sync::Arc;

use super::LentResources;
use crate::object::{CPU, Container, MEMORY, Meta, Node, ObjectKey, Pod, PodSpec, Requirements, Resources};
use crate::quantity::Quantity;
use crate::units::{Bytes, Millicores};

fn node(cpu: Millicores, memory: Bytes) -> Node {
    let size = Resources::new(cpu, memory);
    Node { capacity: size.clone(), allocatable: size, ..Node::default() }
}

fn pod(name: &str, priority: i32, requests: &[(&str, Quantity)]) -> Pod {
    let resources = Requirements { requests: requests.iter().copied().collect(), ..Requirements::default() };
    let containers = vec![Container { resources, ..Container::default() }];
    Pod {
        meta: Meta { uid: name.into(), ..Meta::named(ObjectKey::new("default", name)) },
        spec: Arc::new(PodSpec { priority: Some(priority), containers, ..PodSpec::default() }),
        ..Pod::default()
    }
}

fn service(name: &str, cpu: Millicores, memory: Bytes) -> Pod {
    pod(name, 0, &[(CPU, cpu.into()), (MEMORY, memory.into())])
}

fn borrower(name: &str, priority: i32, cpu: Millicores, memory: Bytes) -> Pod {
    let names = LentResources::default();
    pod(name, priority, &[(&names.cpu, Quantity::from_units(cpu.0)), (&names.memory, memory.into())])
}

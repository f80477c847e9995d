//! The flags that name the lent resources. The agents and the scheduler must agree on them.

use plimsoll_core::headroom::LentResources;
use plimsoll_core::object::Name;

use crate::failure::Failure;

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Lent resources")]
pub(crate) struct LentResourceArgs {
    /// The extended resource that stands for lent CPU, in millicores
    #[arg(long, value_name = "NAME", value_parser = resource_name, default_value_t = LentResources::default().cpu)]
    reclaimed_cpu_resource: Name,

    /// The extended resource that stands for lent memory, in bytes
    #[arg(long, value_name = "NAME", value_parser = resource_name, default_value_t = LentResources::default().memory)]
    reclaimed_memory_resource: Name,
}

impl LentResourceArgs {
    pub(crate) fn names(&self) -> Result<LentResources, Failure> {
        if self.reclaimed_cpu_resource == self.reclaimed_memory_resource {
            return Err(Failure::bad_input("--reclaimed-cpu-resource and --reclaimed-memory-resource must differ"));
        }
        Ok(LentResources { cpu: self.reclaimed_cpu_resource.clone(), memory: self.reclaimed_memory_resource.clone() })
    }
}

/// Without a domain it could be `cpu` itself, which would make every pod a borrower.
fn resource_name(text: &str) -> Result<Name, &'static str> {
    text.contains('/')
        .then(|| text.trim().into())
        .ok_or("expected a name with a domain, such as kubernetes.io/batch-cpu")
}

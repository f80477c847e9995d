//! Listing a kind once, for the commands that keep no model.

use kube::core::ListMeta;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::live::{ApiError, ApiServer, Call, group_url};

const PAGE_SIZE: usize = 500;

#[derive(Deserialize)]
struct Page<T> {
    #[serde(default)]
    metadata: ListMeta,
    items: Option<Vec<T>>,
}

/// The objects of one kind, in a namespace or in all of them; `None` if the cluster does not serve the kind.
pub(super) async fn list<T: DeserializeOwned>(
    api: &ApiServer,
    namespace: Option<&str>,
    api_version: &str,
    plural: &'static str,
) -> Result<Option<Vec<T>>, ApiError> {
    let within = namespace.map(|name| format!("/namespaces/{name}")).unwrap_or_default();
    let (mut all, mut token) = (Vec::new(), String::new());
    loop {
        let url = format!("{}{within}/{plural}?limit={PAGE_SIZE}&continue={token}", group_url(api_version));
        let page: Page<T> = match api.fetch(Call::read("list", plural, &url)).await {
            Err(error) if error.status == Some(404) => return Ok(None),
            page => page?,
        };
        all.extend(page.items.into_iter().flatten());
        token = page.metadata.continue_.unwrap_or_default();
        if token.is_empty() {
            return Ok(Some(all));
        }
    }
}

//! The volumes of a pod, and the in-tree disks that pods and PersistentVolumes can name.

use plimsoll_core::object::{self, CsiVolume, Disk, Name, VolumeSource};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::storage::PersistentVolumeClaim;

const EBS: &str = "ebs.csi.aws.com";
const GCE: &str = "pd.csi.storage.gke.io";
const AZURE: &str = "disk.csi.azure.com";
const CINDER: &str = "cinder.csi.openstack.org";
const PORTWORX: &str = "pxd.portworx.com";
const VSPHERE: &str = "csi.vsphere.vmware.com";

/// The CSI driver that has taken over from an in-tree provisioner.
pub(super) fn migrated_provisioner(provisioner: Name) -> Name {
    Name::new_static(match provisioner.as_str() {
        "kubernetes.io/aws-ebs" => EBS,
        "kubernetes.io/gce-pd" => GCE,
        "kubernetes.io/azure-disk" => AZURE,
        "kubernetes.io/cinder" => CINDER,
        "kubernetes.io/portworx-volume" => PORTWORX,
        "kubernetes.io/vsphere-volume" => VSPHERE,
        _ => return provisioner,
    })
}

/// An entry of a pod's `volumes`. A PersistentVolume's spec names its disk with the same fields.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Volume {
    name: Name,
    persistent_volume_claim: Option<ClaimSource>,
    ephemeral: Option<Box<EphemeralSource>>,
    host_path: Option<IgnoredAny>,
    empty_dir: Option<EmptyDir>,
    aws_elastic_block_store: Option<Box<InTree>>,
    gce_persistent_disk: Option<Box<InTree>>,
    azure_disk: Option<Box<InTree>>,
    cinder: Option<Box<InTree>>,
    portworx_volume: Option<Box<InTree>>,
    vsphere_volume: Option<Box<InTree>>,
    iscsi: Option<Box<InTree>>,
    rbd: Option<Box<InTree>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ClaimSource {
    claim_name: Name,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct EphemeralSource {
    volume_claim_template: PersistentVolumeClaim,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct EmptyDir {
    medium: Name,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct InTree {
    #[serde(
        rename = "volumeID",
        alias = "pdName",
        alias = "diskURI",
        alias = "volumePath",
        alias = "iqn",
        alias = "image"
    )]
    id: Name,
    read_only: bool,
    pool: Option<Name>,
    monitors: Vec<Name>,
}

impl Volume {
    /// `None` for a volume that does not tie its pod to any node, such as a ConfigMap.
    pub(super) fn to_volume(&self) -> Option<object::Volume> {
        let source = if let Some(claim) = &self.persistent_volume_claim {
            VolumeSource::Claim(claim.claim_name.clone())
        } else if let Some(ephemeral) = &self.ephemeral {
            VolumeSource::Ephemeral(Box::new(ephemeral.volume_claim_template.wants()))
        } else if self.host_path.is_some() || self.empty_dir.as_ref().is_some_and(|dir| dir.medium != "Memory") {
            VolumeSource::Local
        } else {
            VolumeSource::Disk(Box::new(self.disk()?))
        };
        Some(object::Volume { name: self.name.clone(), source })
    }

    pub(super) fn migrated(&self) -> Option<CsiVolume> {
        let disks = [
            (EBS, &self.aws_elastic_block_store),
            (GCE, &self.gce_persistent_disk),
            (AZURE, &self.azure_disk),
            (CINDER, &self.cinder),
            (PORTWORX, &self.portworx_volume),
            (VSPHERE, &self.vsphere_volume),
        ];
        disks
            .into_iter()
            .find_map(|(driver, disk)| Some(CsiVolume { driver: driver.into(), handle: disk.as_ref()?.id.clone() }))
    }

    fn disk(&self) -> Option<Disk> {
        let (identities, shareable) =
            match (&self.aws_elastic_block_store, &self.gce_persistent_disk, &self.iscsi, &self.rbd) {
                (Some(ebs), ..) => (vec![format!("ebs/{}", ebs.id)], false),
                (_, Some(gce), ..) => (vec![format!("gce/{}", gce.id)], gce.read_only),
                (_, _, Some(iscsi), _) => (vec![format!("iscsi/{}", iscsi.id)], iscsi.read_only),
                (_, _, _, Some(rbd)) => {
                    let pool = rbd.pool.as_deref().unwrap_or("rbd");
                    (
                        rbd.monitors.iter().map(|monitor| format!("rbd/{monitor}/{pool}/{}", rbd.id)).collect(),
                        rbd.read_only,
                    )
                }
                _ => return self.migrated().map(|csi| Disk { csi: Some(csi), ..Disk::default() }),
            };
        Some(Disk { identities: identities.into_iter().map(Into::into).collect(), shareable, csi: self.migrated() })
    }
}

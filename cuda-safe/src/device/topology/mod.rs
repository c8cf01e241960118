//! How the GPUs are joined to each other.

mod nvlink;
#[cfg(feature = "nvml")]
mod nvml;
mod routes;

use std::ffi::c_int;

use cuda_sys::CUdevice_P2PAttribute;
pub use nvlink::{NvLinkVersion, NvLinks};

use super::Device;
use crate::error::{CudaResult, call, refuse};
use crate::runtime::driver;

impl Device {
    /// Whether its kernels can be [granted](crate::Context::grant_peer_access) the memory of
    /// `peer`. A device is not its own peer.
    #[doc(alias = "cuDeviceCanAccessPeer")]
    pub fn can_access_peer(&self, peer: &Device) -> CudaResult<bool> {
        let (driver, mut can) = (driver()?, 0);
        if self != peer {
            // SAFETY: the call writes one integer.
            unsafe { call!(driver.cuDeviceCanAccessPeer(&mut can, self.raw, peer.raw)) }?;
        }
        Ok(can != 0)
    }

    pub(crate) fn ensure_reachable_from(&self, peer: &Device) -> CudaResult<()> {
        if !peer.can_access_peer(self)? {
            refuse!(
                PeerAccessUnsupported,
                "device {} can't reach the memory of device {}: that needs NVLink, or peer-to-peer \
                 PCIe, between them. `Stream::copy` works without",
                peer.ordinal,
                self.ordinal
            );
        }
        Ok(())
    }
}

/// The way from one GPU to another's memory. What couldn't be read is `None`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PeerLink {
    /// Whether the first [can access](Device::can_access_peer) the second.
    pub access: bool,
    /// How the driver ranks the link, with 0 the fastest.
    pub performance_rank: Option<u32>,
    /// Whether all atomic operations work across it.
    pub native_atomics: Option<bool>,
    /// The NVLinks that run straight from one to the other.
    pub direct_nvlinks: Option<u32>,
    /// The NVLinks to switches of whichever has fewer.
    pub switched_nvlinks: Option<u32>,
}

/// The links between this process's GPUs, as the driver and, with the feature `nvml`, NVML tell
/// them. Nothing is measured or estimated.
///
/// Its routes use links that have access both ways. One link is better than another if it is known
/// to have more NVLinks, and failing that if the driver ranks it higher.
///
/// ```no_run
/// # use cuda_safe::{GpuTopology, prelude::*};
/// let (topology, first) = (GpuTopology::discover()?, Device::get(0)?);
/// if let Some(peer) = topology.best_peer(&first) {
///     println!("device {}: {:?}", peer.ordinal(), topology.link(&first, &peer));
/// }
/// println!("{:?}", topology.ring());
/// # Ok::<(), CudaError>(())
/// ```
#[derive(Clone, Debug)]
pub struct GpuTopology {
    devices: Vec<Device>,
    /// By the ordinals of its ends.
    links: Vec<Vec<Option<PeerLink>>>,
    nvlinks: Vec<Option<NvLinks>>,
}

impl GpuTopology {
    /// Reads it. That starts no context.
    #[doc(alias = "cuDeviceGetP2PAttribute")]
    pub fn discover() -> CudaResult<Self> {
        let devices = Device::list()?;
        #[cfg(feature = "nvml")]
        let nvlinks = nvml::read(&devices);
        #[cfg(not(feature = "nvml"))]
        let nvlinks = vec![None; devices.len()];
        let row = |from| {
            let link = |to| (from != to).then(|| read_link(from, to, &nvlinks)).transpose();
            devices.iter().map(link).collect()
        };
        let links = devices.iter().map(row).collect::<CudaResult<_>>()?;
        Ok(Self { devices, links, nvlinks })
    }

    /// Every GPU, by number.
    pub fn devices(&self) -> &[Device] {
        &self.devices
    }

    /// The link between two GPUs. There is none from one to itself.
    pub fn link(&self, from: &Device, to: &Device) -> Option<PeerLink> {
        *self.links.get(from.ordinal)?.get(to.ordinal)?
    }

    /// A GPU's NVLinks. They are unknown without the feature `nvml`, or where NVML can't tell.
    pub fn nvlinks(&self, device: &Device) -> Option<&NvLinks> {
        self.nvlinks.get(device.ordinal)?.as_ref()
    }
}

fn read_link(from: &Device, to: &Device, nvlinks: &[Option<NvLinks>]) -> CudaResult<PeerLink> {
    use CUdevice_P2PAttribute as Attribute;
    let (driver, access) = (driver()?, from.can_access_peer(to)?);
    let read = |attribute| {
        let mut value: c_int = 0;
        // SAFETY: the call writes one integer.
        unsafe { call!(driver.cuDeviceGetP2PAttribute(&mut value, attribute, from.raw, to.raw)) }
            .ok()
            .and_then(|()| u32::try_from(value).ok())
    };
    let [ours, theirs] = [from, to].map(|device| nvlinks[device.ordinal].as_ref());
    let switched = |links: Option<&NvLinks>| links?.to_switches;
    Ok(PeerLink {
        access,
        // Where there is no link, a rank of 0 would read as the best.
        performance_rank: read(Attribute::CU_DEVICE_P2P_ATTRIBUTE_PERFORMANCE_RANK)
            .filter(|_| access),
        native_atomics: read(Attribute::CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED)
            .map(|supported| supported != 0),
        direct_nvlinks: ours.zip(theirs).and_then(|(ours, theirs)| ours.straight_to(theirs)),
        switched_nvlinks: switched(ours).zip(switched(theirs)).map(|(a, b)| a.min(b)),
    })
}

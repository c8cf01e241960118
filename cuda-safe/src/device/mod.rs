//! The GPUs that this process can see.

mod attribute;
mod info;
mod page;
mod topology;

use std::cmp::Reverse;
use std::ffi::{c_char, c_int};

use cuda_sys::{CUdevice, CUmemLocation, CUmemLocationType, CUuuid};

pub use attribute::DeviceAttribute;
pub use info::{DeviceInfo, DeviceUuid, SmVersion};
pub(crate) use page::{host_location, host_memory};
pub use topology::{GpuTopology, NvLinkVersion, NvLinks, PeerLink};

use crate::error::{CudaResult, call, refuse};
use crate::runtime::{driver, require};

/// A GPU. It owns nothing: work needs a [`Context`](crate::Context).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[doc(alias = "CUdevice")]
pub struct Device {
    raw: CUdevice,
    ordinal: usize,
}

impl Device {
    /// The number of GPUs that this process can see. Where there is none, the driver fails to
    /// initialise, and the error is [`NoDevice`](crate::ErrorCode::NoDevice).
    #[doc(alias = "cuDeviceGetCount")]
    pub fn count() -> CudaResult<usize> {
        let (driver, mut count) = (driver()?, 0);
        // SAFETY: the call writes one integer.
        unsafe { call!(driver.cuDeviceGetCount(&mut count)) }?;
        Ok(count as usize)
    }

    /// The GPU with this number, counting from 0.
    #[doc(alias = "cuDeviceGet")]
    pub fn get(ordinal: usize) -> CudaResult<Self> {
        let (driver, count, mut raw) = (driver()?, Self::count()?, 0);
        if ordinal >= count {
            refuse!(
                InvalidDevice,
                "there is no device {ordinal}: this process sees {count}, numbered from 0"
            );
        }
        // SAFETY: the call writes one handle.
        unsafe { call!(driver.cuDeviceGet(&mut raw, ordinal as c_int)) }?;
        Ok(Self { raw, ordinal })
    }

    /// Every GPU, by number.
    pub fn list() -> CudaResult<Vec<Self>> {
        (0..Self::count()?).map(Self::get).collect()
    }

    /// The GPU with the most memory. Ties go to the most multiprocessors, then the lowest number.
    pub fn best() -> CudaResult<Self> {
        let mut best = (0, 0, Reverse(0));
        for device in Self::list()? {
            let multiprocessors = device.attribute(DeviceAttribute::MultiprocessorCount)?;
            best = best.max((device.total_memory()?, multiprocessors, Reverse(device.ordinal)));
        }
        Self::get(best.2.0)
    }

    /// The GPU that the driver knows by this handle.
    pub fn from_raw(raw: CUdevice) -> CudaResult<Self> {
        match Self::list()?.into_iter().find(|device| device.raw == raw) {
            Some(device) => Ok(device),
            None => refuse!(InvalidDevice, "no device has the handle {raw}"),
        }
    }

    /// The driver's handle.
    pub fn as_raw(&self) -> CUdevice {
        self.raw
    }

    /// Its number in this process.
    pub fn ordinal(&self) -> usize {
        self.ordinal
    }

    /// Its product name.
    #[doc(alias = "cuDeviceGetName")]
    pub fn name(&self) -> CudaResult<String> {
        let driver = driver()?;
        // SAFETY: the call writes at most `capacity` bytes.
        text(|name, capacity| unsafe { call!(driver.cuDeviceGetName(name, capacity, self.raw)) })
    }

    /// Its identity. From CUDA 11.4, a MIG instance has one of its own.
    #[doc(alias = "cuDeviceGetUuid")]
    pub fn uuid(&self) -> CudaResult<DeviceUuid> {
        let (driver, mut of_gpu) = (driver()?, CUuuid::default());
        // SAFETY: the call writes one `CUuuid`. For an instance, it is that of the whole GPU.
        unsafe { call!(driver.cuDeviceGetUuid(&mut of_gpu, self.raw)) }?;
        let mut own = of_gpu;
        if driver.cuDeviceGetUuid_v2.is_some() {
            // SAFETY: the call writes one `CUuuid`.
            unsafe { call!(driver.cuDeviceGetUuid_v2(&mut own, self.raw)) }?;
        }
        Ok(DeviceUuid(bytemuck::cast(own.bytes), own.bytes != of_gpu.bytes))
    }

    /// Its place on the PCI bus, as `domain:bus:device.function`.
    #[doc(alias = "cuDeviceGetPCIBusId")]
    pub fn pci_bus_id(&self) -> CudaResult<String> {
        let driver = driver()?;
        // SAFETY: the call writes at most `capacity` bytes.
        text(|id, capacity| unsafe { call!(driver.cuDeviceGetPCIBusId(id, capacity, self.raw)) })
    }

    /// Its memory, in bytes.
    #[doc(alias = "cuDeviceTotalMem")]
    pub fn total_memory(&self) -> CudaResult<usize> {
        let (driver, mut bytes) = (driver()?, 0);
        // SAFETY: the call writes one integer.
        unsafe { call!(driver.cuDeviceTotalMem_v2(&mut bytes, self.raw)) }?;
        Ok(bytes)
    }

    /// One of the numbers that describe it. One that is newer than the driver is an error.
    #[doc(alias = "cuDeviceGetAttribute")]
    pub fn attribute(&self, attribute: DeviceAttribute) -> CudaResult<i32> {
        let (driver, mut value) = (driver()?, 0);
        require(attribute.since(), format_args!("the attribute {attribute:?}"))?;
        // SAFETY: the call writes one integer.
        unsafe { call!(driver.cuDeviceGetAttribute(&mut value, attribute.into(), self.raw)) }?;
        Ok(value)
    }

    /// Its architecture.
    pub fn compute_capability(&self) -> CudaResult<SmVersion> {
        let major = self.attribute(DeviceAttribute::ComputeCapabilityMajor)?;
        let minor = self.attribute(DeviceAttribute::ComputeCapabilityMinor)?;
        Ok(SmVersion::new(major as u32, minor as u32))
    }

    /// The main facts about it, at once.
    pub fn info(&self) -> CudaResult<DeviceInfo> {
        Ok(DeviceInfo {
            ordinal: self.ordinal,
            name: self.name()?,
            uuid: self.uuid()?,
            pci_bus_id: self.pci_bus_id()?,
            compute_capability: self.compute_capability()?,
            total_memory: self.total_memory()?,
            multiprocessors: self.attribute(DeviceAttribute::MultiprocessorCount)? as u32,
        })
    }

    pub(crate) fn location(&self) -> CUmemLocation {
        let type_ = CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE;
        CUmemLocation { type_, id: self.ordinal as c_int }
    }
}

fn text(read: impl FnOnce(*mut c_char, c_int) -> CudaResult<()>) -> CudaResult<String> {
    let mut bytes = [0_u8; 256];
    read(bytes.as_mut_ptr().cast(), bytes.len() as c_int)?;
    Ok(crate::util::c_text(&bytes))
}

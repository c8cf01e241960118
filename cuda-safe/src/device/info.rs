//! What identifies and describes a device.

use std::fmt;

/// A GPU's architecture, by compute capability. Any pair of numbers is one, so a GPU newer than
/// this library works.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SmVersion {
    /// The 9 of 9.0.
    pub major: u32,
    /// The 0 of 9.0.
    pub minor: u32,
}

impl SmVersion {
    /// A version to compare with.
    pub const fn new(major: u32, minor: u32) -> Self {
        Self { major, minor }
    }
}

/// The name that compilers take, such as `sm_90`.
impl fmt::Display for SmVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sm_{}{}", self.major, self.minor)
    }
}

/// A device's identity, which is the same in every process. It displays as `nvidia-smi` shows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct DeviceUuid(pub [u8; 16], pub(super) bool);

impl DeviceUuid {
    /// Whether it names a MIG instance, and not a whole GPU.
    pub fn is_mig(&self) -> bool {
        self.1
    }
}

impl fmt::Display for DeviceUuid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.is_mig() { "MIG" } else { "GPU" })?;
        self.0.iter().enumerate().try_for_each(|(index, byte)| {
            let dash = if matches!(index, 0 | 4 | 6 | 8 | 10) { "-" } else { "" };
            write!(f, "{dash}{byte:02x}")
        })
    }
}

/// The main facts about a device. It displays as one line.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// Its number in this process.
    pub ordinal: usize,
    /// Its product name.
    pub name: String,
    /// Its identity.
    pub uuid: DeviceUuid,
    /// Its place on the PCI bus, as `domain:bus:device.function`.
    pub pci_bus_id: String,
    /// Its architecture.
    pub compute_capability: SmVersion,
    /// Its memory, in bytes.
    pub total_memory: usize,
    /// The number of its multiprocessors.
    pub multiprocessors: u32,
}

impl fmt::Display for DeviceInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, compute_capability, multiprocessors, .. } = self;
        let gib = self.total_memory as f64 / f64::from(1 << 30);
        write!(f, "{name} ({compute_capability}, {multiprocessors} multiprocessors, {gib:.1} GiB)")
    }
}

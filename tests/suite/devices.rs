//! The driver and its devices.

use cuda_safe::prelude::*;
use cuda_safe::{DeviceAttribute, DriverVersion, ErrorCode, SmVersion};

use crate::harness::*;

pub fn tests() -> Vec<Test> {
    vec![
        case!(devices_are_counted_listed_and_ranked),
        case!(a_device_describes_itself),
        case!(several_devices_are_told_apart).simulated(|sim| sim.devices(3)),
        case!(what_an_old_driver_lacks_says_what_it_needs)
            .simulated(|sim| sim.driver_version(11020)),
        case!(a_mig_instance_is_named_as_one).simulated(|sim| sim.driver_version(11040).mig(true)),
    ]
}

fn devices_are_counted_listed_and_ranked() -> Outcome {
    cuda_safe::init()?;
    assert!(cuda_safe::driver_version()? >= DriverVersion::new(11, 2));
    let (devices, best) = (Device::list()?, Device::best()?);
    assert_eq!(devices.len(), Device::count()?);
    for device in devices {
        assert_eq!(Device::from_raw(device.as_raw())?, device);
        assert!(device.total_memory()? <= best.total_memory()?);
    }
    Ok(())
}

fn a_device_describes_itself() -> Outcome {
    let device = Device::get(0)?;
    let info = device.info()?;
    assert!(!info.name.is_empty() && info.to_string().starts_with(&info.name));
    assert_eq!(
        info.uuid.to_string().split('-').map(str::len).collect::<Vec<_>>(),
        [3, 8, 4, 4, 4, 12]
    );
    let bus = format!(":{:02x}:", device.attribute(DeviceAttribute::PciBusId)?);
    assert!(info.pci_bus_id.to_lowercase().contains(&bus), "{info:?}");
    assert!(info.compute_capability >= SmVersion::new(3, 5) && info.multiprocessors > 0);
    assert_eq!(device.attribute(DeviceAttribute::WarpSize)?, 32);
    Ok(())
}

fn several_devices_are_told_apart() -> Outcome {
    let [first, _, last] = Device::list()?[..] else { panic!("not three devices") };
    assert_ne!(first.uuid()?, last.uuid()?);
    assert!(first.uuid()?.to_string().starts_with("GPU-"));
    let (here, there) = (Rig::new()?, Rig::of(Context::primary(&last)?)?);
    assert_eq!(there.ctx.device(), last);
    let mut far = there.filled(7, 4)?;
    fails(here.a.fill(&mut far, 1), ErrorCode::InvalidContext, &["device 0", "device 2"]);
    assert_eq!(far.to_vec()?, [7; 4]);
    Ok(())
}

fn what_an_old_driver_lacks_says_what_it_needs() -> Outcome {
    let (rig, code) = (Rig::new()?, ErrorCode::CallRequiresNewerDriver);
    fails(rig.ctx.device().attribute(DeviceAttribute::ClusterLaunch), code, &["11.8", "11.2"]);
    fails(rig.ctx.pool_usage(), code, &["11.3"]);
    let spin = rig.module.get_function("spin")?;
    fails(raw!(cuFuncGetParamInfo(spin.as_raw(), 0, &mut 0, &mut 0)), code, &["ParamInfo", "12.4"]);
    assert_eq!(spin.parameter_sizes(), Some(&[8][..]), "the PTX text tells them");
    Ok(())
}

fn a_mig_instance_is_named_as_one() -> Outcome {
    let uuid = Device::get(0)?.uuid()?;
    assert!(uuid.is_mig() && uuid.to_string().starts_with("MIG-"), "{uuid}");
    Ok(())
}

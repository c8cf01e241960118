//! Libraries, which are checked at once and loaded into a context when it first asks.

use std::collections::BTreeMap;
use std::ffi::c_void;

use cuda_sys::{CUfunction, CUjit_option, CUkernel, CUlibrary, CUlibraryOption, CUmodule};

use super::ptx::Ptx;
use crate::abi::Out;
use crate::state::{Id, State};
use crate::status::*;

pub struct Library {
    code: Ptx,
    kernels: BTreeMap<String, Id>,
    /// By context.
    modules: BTreeMap<Id, Id>,
}

impl State {
    fn library(&mut self, id: Id) -> Status<&mut Library> {
        self.referee.find(&mut self.libraries, "library", id)
    }

    fn module_of(&mut self, id: Id) -> Status<Id> {
        let context = self.current()?;
        let known = self.library(id)?.modules.get(&context).copied();
        if let Some(module) = known.filter(|module| self.modules.contains_key(module)) {
            return Ok(module);
        }
        let ptx = self.library(id)?.code.clone();
        self.run_context(context);
        let module = self.add_module(context, ptx)?;
        self.library(id)?.modules.insert(context, module);
        Ok(module)
    }

    pub unsafe fn cuLibraryLoadData(
        &mut self,
        out: Out<CUlibrary>,
        image: *const c_void,
        options: *mut CUjit_option,
        values: *mut *mut c_void,
        count: u32,
        _library_options: *mut CUlibraryOption,
        _library_values: *mut *mut c_void,
        library_count: u32,
    ) -> Status {
        require(library_count == 0, NOT_SUPPORTED)?;
        // SAFETY: the contract for the image and the options is the caller's.
        let code = unsafe { self.compile(image, count, options, values) }?;
        let kernels = code.entries.iter().map(|e| (e.name.to_string(), self.new_id())).collect();
        let id = self.new_id();
        self.libraries.insert(id, Library { code, kernels, modules: BTreeMap::new() });
        out.put(id.raw())
    }

    pub fn cuLibraryUnload(&mut self, id: Id) -> Status {
        self.forbidden_in_capture()?;
        for module in std::mem::take(&mut self.library(id)?.modules).into_values() {
            if self.modules.contains_key(&module) {
                self.remove_module(module)?;
            }
        }
        self.libraries.remove(&id);
        Ok(())
    }

    pub fn cuLibraryGetModule(&mut self, out: Out<CUmodule>, id: Id) -> Status {
        out.put(self.module_of(id)?.raw())
    }

    pub fn cuLibraryGetKernel(&mut self, out: Out<CUkernel>, id: Id, name: &str) -> Status {
        out.put(self.library(id)?.kernels.get(name).ok_or(NOT_FOUND)?.raw())
    }

    pub fn cuKernelGetFunction(&mut self, out: Out<CUfunction>, kernel: Id) -> Status {
        let found = self.libraries.iter().find_map(|(&id, library)| {
            let (name, _) = library.kernels.iter().find(|(_, other)| **other == kernel)?;
            Some((id, name.clone()))
        });
        let Some((library, name)) = found else {
            return self.referee.refuse(INVALID_HANDLE, format!("kernel {kernel} is unknown"));
        };
        let module = self.module_of(library)?;
        self.cuModuleGetFunction(out, module, &name)
    }
}

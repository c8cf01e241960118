//! Loaded modules, their variables and their functions.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::ptr::without_provenance_mut;
use std::slice;

use cuda_sys::{CUfunc_cache, CUfunction, CUfunction_attribute, CUjit_option, CUmodule};

use super::cubin;
use super::ptx::{self, Entry, Ptx};
use crate::abi::{Out, write_text};
use crate::device::{SHARED, SHARED_OPT_IN, SM};
use crate::state::{Id, State};
use crate::status::*;

/// How a fat binary and its wrapper begin.
const FATBINS: [&[u8]; 2] = [b"\x50\xed\x55\xba", b"\xb1\x43\x62\x46"];

pub struct Module {
    pub context: Id,
    /// The address and length of each.
    pub variables: BTreeMap<String, (u64, usize)>,
    functions: BTreeMap<String, Id>,
    constant_bytes: usize,
    target: u32,
}

pub struct Function {
    pub context: Id,
    pub module: Id,
    pub entry: Entry,
    pub max_dynamic_shared: usize,
    carveout: i32,
}

/// Fills the log buffers among the options, and replaces their sizes with the lengths written.
///
/// # Safety
///
/// Each log buffer has the size that its option gives.
pub(super) unsafe fn write_logs(
    options: &[CUjit_option],
    values: &mut [*mut c_void],
    errors: &str,
) {
    use CUjit_option as O;
    let position = |wanted| options.iter().position(|&option| option == wanted);
    for (buffer, size, text) in [
        (O::CU_JIT_INFO_LOG_BUFFER, O::CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES, ""),
        (O::CU_JIT_ERROR_LOG_BUFFER, O::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES, errors),
    ] {
        if let (Some(buffer), Some(size)) = (position(buffer), position(size)) {
            // SAFETY: the caller vouches for the size.
            let written = unsafe { write_text(values[buffer].cast(), values[size].addr(), text) };
            values[size] = without_provenance_mut(written.unwrap_or(0));
        }
    }
}

impl State {
    fn module(&mut self, id: Id) -> Status<&Module> {
        let context = self.referee.find(&mut self.modules, "module", id)?.context;
        self.no_other_current(context)?;
        self.current()?;
        Ok(&self.modules[&id])
    }

    pub(super) fn function(&mut self, id: Id) -> Status<&mut Function> {
        let module = self.referee.find(&mut self.functions, "function", id)?.module;
        self.module(module)?;
        self.referee.find(&mut self.functions, "function", id)
    }

    pub(super) fn add_module(&mut self, context: Id, ptx: Ptx) -> Status<Id> {
        let (id, mut variables, mut functions) = (self.new_id(), BTreeMap::new(), BTreeMap::new());
        for variable in &ptx.variables {
            match self.add_variable(context, variable.len, &variable.initial) {
                Ok(address) => variables.insert(variable.name.clone(), (address, variable.len)),
                Err(status) => {
                    variables.into_values().for_each(|(address, _)| self.remove_region(address));
                    return Err(status);
                }
            };
        }
        for entry in ptx.entries {
            let (function, max_dynamic_shared) = (self.new_id(), SHARED - entry.shared_bytes);
            functions.insert(entry.name.to_string(), function);
            let found = Function { context, module: id, entry, max_dynamic_shared, carveout: -1 };
            self.functions.insert(function, found);
        }
        let Ptx { constant_bytes, target, .. } = ptx;
        self.modules.insert(id, Module { context, variables, functions, constant_bytes, target });
        Ok(id)
    }

    /// # Safety
    ///
    /// The arguments are as `cuModuleLoadDataEx` needs them.
    pub(super) unsafe fn compile(
        &self,
        image: *const c_void,
        count: u32,
        options: *mut CUjit_option,
        values: *mut *mut c_void,
    ) -> Status<Ptx> {
        valid(!image.is_null() && (count == 0 || !options.is_null() && !values.is_null()))?;
        // SAFETY: PTX ends with a NUL, and the header of a binary image has one.
        let (start, image) = (image.cast(), unsafe { super::link::text(image) });
        if image.starts_with(b"\x7fELF\x02") {
            // SAFETY: the caller vouches that a binary is whole.
            return cubin::scan(unsafe { cubin::bytes(start) });
        }
        require(!FATBINS.iter().any(|magic| image.starts_with(magic)), NOT_SUPPORTED)?;
        require(!image.starts_with("\u{feff}".as_bytes()), INVALID_IMAGE)?;
        let scanned = ptx::scan(image, self.machine.version);
        if count > 0 {
            let errors = scanned.as_ref().err().map(ToString::to_string).unwrap_or_default();
            // SAFETY: both arrays have `count` elements, and the buffers are as they say.
            unsafe {
                let options = slice::from_raw_parts(options, count as usize);
                write_logs(options, slice::from_raw_parts_mut(values, options.len()), &errors);
            }
        }
        scanned.map_err(|error| error.status)
    }

    pub unsafe fn cuModuleLoadDataEx(
        &mut self,
        out: Out<CUmodule>,
        image: *const c_void,
        count: u32,
        options: *mut CUjit_option,
        values: *mut *mut c_void,
    ) -> Status {
        let context = self.current()?;
        // SAFETY: the contract for the image and the options is the caller's.
        let ptx = unsafe { self.compile(image, count, options, values) }?;
        self.run_context(context);
        self.healthy(context)?;
        out.put(self.add_module(context, ptx)?.raw())
    }

    pub fn cuModuleUnload(&mut self, id: Id) -> Status {
        self.module(id)?;
        self.remove_module(id)
    }

    pub(super) fn remove_module(&mut self, id: Id) -> Status {
        let context = self.modules[&id].context;
        self.run_context(context);
        self.healthy(context)?;
        self.functions.retain(|_, function| function.module != id);
        for (address, _) in self.modules.remove(&id).ok_or(INVALID_HANDLE)?.variables.into_values()
        {
            self.remove_region(address);
        }
        Ok(())
    }

    pub fn cuModuleGetFunction(&mut self, out: Out<CUfunction>, id: Id, name: &str) -> Status {
        out.put(self.module(id)?.functions.get(name).ok_or(NOT_FOUND)?.raw())
    }

    pub fn cuModuleGetGlobal_v2(
        &mut self,
        address: Option<Out<u64>>,
        len: Option<Out<usize>>,
        id: Id,
        name: &str,
    ) -> Status {
        let variable = self.module(id)?.variables.get(name).ok_or(NOT_FOUND)?;
        address.map_or(Ok(()), |out| out.put(variable.0))?;
        len.map_or(Ok(()), |out| out.put(variable.1))
    }

    pub fn cuFuncGetAttribute(
        &mut self,
        out: Out<i32>,
        attribute: CUfunction_attribute,
        id: Id,
    ) -> Status {
        use CUfunction_attribute as A;
        self.function(id)?;
        let function = &self.functions[&id];
        let module = &self.modules[&function.module];
        out.put(match attribute {
            A::CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK => function.entry.max_threads as i32,
            A::CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES => function.entry.shared_bytes as i32,
            A::CU_FUNC_ATTRIBUTE_CONST_SIZE_BYTES => module.constant_bytes as i32,
            A::CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES | A::CU_FUNC_ATTRIBUTE_CACHE_MODE_CA => 0,
            A::CU_FUNC_ATTRIBUTE_NUM_REGS => 16,
            A::CU_FUNC_ATTRIBUTE_PTX_VERSION => module.target as i32,
            A::CU_FUNC_ATTRIBUTE_BINARY_VERSION => SM as i32,
            A::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES => {
                function.max_dynamic_shared as i32
            }
            A::CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT => function.carveout,
            _ => return Err(INVALID_VALUE),
        })
    }

    pub fn cuFuncSetAttribute(
        &mut self,
        id: Id,
        attribute: CUfunction_attribute,
        value: i32,
    ) -> Status {
        let function = self.function(id)?;
        match attribute {
            CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES => {
                let most = (SHARED_OPT_IN - function.entry.shared_bytes) as i32;
                valid((0..=most).contains(&value))?;
                function.max_dynamic_shared = value as usize;
            }
            CUfunction_attribute::CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT => {
                valid((-1..=100).contains(&value))?;
                function.carveout = value;
            }
            _ => return Err(INVALID_VALUE),
        }
        Ok(())
    }

    pub fn cuFuncSetCacheConfig(&mut self, id: Id, config: CUfunc_cache) -> Status {
        self.function(id)?;
        valid(config.0 <= 3)
    }

    pub fn cuFuncGetParamInfo(
        &mut self,
        id: Id,
        index: usize,
        offset: Out<usize>,
        len: Option<Out<usize>>,
    ) -> Status {
        let parameter = self.function(id)?.entry.parameters.get(index).ok_or(INVALID_VALUE)?;
        offset.put(parameter.start)?;
        len.map_or(Ok(()), |out| out.put(parameter.len()))
    }
}

//! The few functions of JNI and JVMTI that the agent uses, by their positions in the tables that the specifications fix.

use core::ffi::{CStr, c_char, c_int, c_void};
use core::ptr::null_mut;

/// A local reference to a Java object.
pub type Object = *mut c_void;
type Table = *const *const usize;

/// Calls the function at a position of an interface's table.
macro_rules! invoke {
    ($interface:expr, $position:expr, $($argument:expr => $type:ty),* ; $result:ty) => {
        core::mem::transmute::<usize, unsafe extern "C" fn(Table, $($type),*) -> $result>(*(*$interface).add($position))(
            $interface, $($argument),*
        )
    };
}

/// These three are only ever made by the VM, which hands them to the agent's entry points and callbacks.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Machine(Table);
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Jni(Table);
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Tools(pub Table);

#[derive(Clone, Copy)]
pub enum Event {
    Started = 50,
    ClassFile = 54,
    Freed = 83,
    Allocated = 86,
}

/// Bits of the set of capabilities.
pub const TAGS: u128 = 1;
pub const FREES: u128 = 1 << 32;
pub const RETRANSFORMS: u128 = 1 << 37;
pub const SAMPLES: u128 = 1 << 43;

fn done(error: c_int) -> Option<()> {
    (error == 0).then_some(())
}

impl Machine {
    fn interface(self, version: c_int) -> Option<Table> {
        let mut interface: Table = core::ptr::null();
        // SAFETY: this is `GetEnv`.
        done(unsafe { invoke!(self.0, 6, &mut interface => *mut Table, version => c_int; c_int) }).map(|()| interface)
    }

    /// A new environment, of version 11.
    pub fn tools(self) -> Option<Tools> {
        self.interface(0x300b_0000).map(Tools)
    }

    pub fn jni(self) -> Option<Jni> {
        self.interface(0x0001_0008).map(Jni)
    }
}

impl Jni {
    /// Defines a class in the boot loader.
    pub fn define(self, name: &CStr, bytes: &[u8]) -> Option<Object> {
        // SAFETY: this is `DefineClass`, and the length is the slice's own.
        let class = unsafe {
            invoke!(self.0, 5, name.as_ptr() => *const c_char, null_mut() => Object,
                bytes.as_ptr() => *const u8, bytes.len() as c_int => c_int; Object)
        };
        self.went_well().and((!class.is_null()).then_some(class))
    }

    /// Calls `static void name(int)`.
    pub fn call(self, class: Object, name: &CStr, argument: u32) -> Option<()> {
        let arguments = [u64::from(argument)];
        // SAFETY: these are `GetStaticMethodID` and `CallStaticVoidMethodA`, with one value for the one parameter.
        unsafe {
            let method = invoke!(self.0, 113, class => Object, name.as_ptr() => *const c_char,
                c"(I)V".as_ptr() => *const c_char; Object);
            self.went_well()?;
            invoke!(self.0, 143, class => Object, method => Object, arguments.as_ptr() => *const u64; ());
        }
        self.went_well()
    }

    /// Clears any exception, and says whether there was none.
    fn went_well(self) -> Option<()> {
        // SAFETY: these are `ExceptionCheck` and `ExceptionClear`.
        unsafe {
            let is_thrown = invoke!(self.0, 228, ; u8) != 0;
            invoke!(self.0, 17, ; ());
            (!is_thrown).then_some(())
        }
    }
}

impl Tools {
    pub fn listen(self, event: Event, is_on: bool) -> Option<()> {
        // SAFETY: this is `SetEventNotificationMode`, for all threads. It is variadic, but reads no further argument.
        unsafe {
            let set: unsafe extern "C" fn(Table, c_int, c_int, Object, ...) -> c_int =
                core::mem::transmute(*(*self.0).add(1));
            done(set(self.0, is_on.into(), event as c_int, null_mut()))
        }
    }

    /// # Safety
    /// Each function must have the signature of its event.
    pub unsafe fn set_callbacks(self, callbacks: &[(Event, *const ())]) -> Option<()> {
        let mut table = [core::ptr::null::<()>(); Event::Allocated as usize - Event::Started as usize + 1];
        for &(event, function) in callbacks {
            *table.get_mut(event as usize - Event::Started as usize)? = function;
        }
        // SAFETY: this is `SetEventCallbacks`, which copies the table.
        done(unsafe {
            invoke!(self.0, 121, table.as_ptr() => *const *const (), size_of_val(&table) as c_int => c_int; c_int)
        })
    }

    pub fn acquire(self, capabilities: u128) -> Option<()> {
        // SAFETY: this is `AddCapabilities`, whose set has 128 bits.
        done(unsafe { invoke!(self.0, 141, &capabilities => *const u128; c_int) })
    }

    pub fn relinquish(self, capabilities: u128) {
        // SAFETY: this is `RelinquishCapabilities`.
        unsafe { invoke!(self.0, 142, &capabilities => *const u128; c_int) };
    }

    pub fn sample_every(self, bytes: u32) -> Option<()> {
        // SAFETY: this is `SetHeapSamplingInterval`.
        done(unsafe { invoke!(self.0, 155, bytes as c_int => c_int; c_int) })
    }

    /// Fills `frames` with this thread's method ids and positions, and says how many there are.
    pub fn stack(self, frames: &mut [[u64; 2]]) -> usize {
        let mut count = 0;
        // SAFETY: this is `GetStackTrace`, and a frame is two words.
        unsafe {
            invoke!(self.0, 103, null_mut() => Object, 0 => c_int, frames.len() as c_int => c_int,
                frames.as_mut_ptr() => *mut [u64; 2], &mut count => *mut c_int; c_int);
        }
        count as usize
    }

    pub fn tag(self, object: Object, tag: u64) -> Option<()> {
        // SAFETY: this is `SetTag`, which checks its reference.
        done(unsafe { invoke!(self.0, 106, object => Object, tag => u64; c_int) })
    }

    /// Memory that the VM will free.
    pub fn allocate(self, length: usize) -> Option<&'static mut [u8]> {
        let mut start = null_mut();
        // SAFETY: this is `Allocate`. The bytes are zeroed before they are a slice.
        unsafe {
            done(invoke!(self.0, 45, length => usize, &mut start => *mut *mut u8; c_int)).filter(|()| length > 0)?;
            start.write_bytes(0, length);
            Some(core::slice::from_raw_parts_mut(start, length))
        }
    }

    /// # Safety
    /// The memory must be null or from the VM, and not be used again.
    pub unsafe fn free<T>(self, memory: *mut T) {
        // SAFETY: this is `Deallocate`.
        unsafe { invoke!(self.0, 46, memory => *mut T; c_int) };
    }

    pub fn with_signature<T>(self, class: Object, work: impl FnOnce(&[u8]) -> Option<T>) -> Option<T> {
        let mut text = null_mut();
        // SAFETY: this is `GetClassSignature`, whose text is ours to free.
        unsafe {
            done(
                invoke!(self.0, 47, class => Object, &mut text => *mut *mut c_char, null_mut() => *mut *mut c_char; c_int),
            )?;
            let result = work(CStr::from_ptr(text).to_bytes());
            self.free(text);
            result
        }
    }

    /// Lends `work` a list that `fill` has got from the VM. It is empty if there was none.
    ///
    /// # Safety
    /// If `fill` succeeds, it must have set the length and the start of memory that is ours to free.
    unsafe fn with_list<E, T>(
        self,
        fill: impl FnOnce(*mut c_int, *mut *mut E) -> c_int,
        work: impl FnOnce(&mut [E]) -> T,
    ) -> T {
        let (mut length, mut start) = (0, null_mut());
        if fill(&mut length, &mut start) != 0 || start.is_null() {
            return work(&mut []);
        }
        // SAFETY: the caller vouches for it.
        unsafe {
            let result = work(core::slice::from_raw_parts_mut(start, length as usize));
            self.free(start);
            result
        }
    }

    /// A class that is not yet linked has none.
    pub fn with_methods<T>(self, class: Object, work: impl FnOnce(&mut [u64]) -> T) -> T {
        // SAFETY: this is `GetClassMethods`.
        unsafe {
            self.with_list(|length, start| invoke!(self.0, 51, class => Object, length => *mut c_int, start => *mut *mut u64; c_int), work)
        }
    }

    pub fn with_classes<T>(self, work: impl FnOnce(&mut [Object]) -> T) -> T {
        // SAFETY: this is `GetLoadedClasses`.
        unsafe {
            self.with_list(
                |length, start| invoke!(self.0, 77, length => *mut c_int, start => *mut *mut Object; c_int),
                work,
            )
        }
    }

    pub fn is_modifiable(self, class: Object) -> bool {
        let mut answer = 0u8;
        // SAFETY: this is `IsModifiableClass`.
        unsafe { invoke!(self.0, 44, class => Object, &mut answer => *mut u8; c_int) };
        answer != 0
    }

    /// All of them, or none.
    pub fn retransform(self, classes: &[Object]) -> Option<()> {
        // SAFETY: this is `RetransformClasses`.
        done(unsafe { invoke!(self.0, 151, classes.len() as c_int => c_int, classes.as_ptr() => *const Object; c_int) })
    }
}

//! A library for `LD_PRELOAD` that puts a process on a faulty disk: see `slotraft_tests::disk`.
//!
//! It replaces the C functions through which Rust's standard library changes files and reads the wall
//! clock. A call that bypasses the C library, as rustix's do, is not seen.

#![cfg(target_os = "linux")]
#![allow(unsafe_code)]

mod faults;

use std::cell::Cell;
use std::ffi::{CStr, OsStr, c_char, c_int, c_void};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use faults::Faults;
use libc::{mode_t, off64_t, timespec};

/// Runs `faulty` for the process's own calls. The shim's calls, and those that `faulty` has no interest
/// in, go to `real`.
fn intercept(
    real: &dyn Fn() -> i64,
    faulty: impl FnOnce(&Faults) -> Option<io::Result<i64>>,
) -> i64 {
    static FAULTS: LazyLock<Option<Faults>> = LazyLock::new(Faults::from_environment);
    thread_local!(static INSIDE: Cell<bool> = const { Cell::new(false) });
    if INSIDE.replace(true) {
        return real();
    }
    let outcome = FAULTS.as_ref().and_then(faulty);
    INSIDE.set(false);
    outcome.map_or_else(real, |result| {
        result.unwrap_or_else(|error| {
            // SAFETY: the C library gives each thread a valid place for its error number.
            unsafe { *libc::__errno_location() = error.raw_os_error().unwrap_or(libc::EIO) };
            -1
        })
    })
}

/// Exports C functions. In each body, `$real` calls the function that it replaces, with any arguments.
macro_rules! replace {
    ($(fn $name:ident($($arg:ident: $type:ty),*) -> $result:ty = |$faults:ident, $real:ident| $body:expr;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($arg: $type),*) -> $result {
            type Function = unsafe extern "C" fn($($type),*) -> $result;
            // SAFETY: the name ends in a zero, and the C library's function of that name has this type.
            static NEXT: LazyLock<Function> = LazyLock::new(|| unsafe {
                let name = concat!(stringify!($name), "\0");
                std::mem::transmute(libc::dlsym(libc::RTLD_NEXT, name.as_ptr().cast()))
            });
            // SAFETY: the arguments are the caller's, except that a length may be smaller.
            let $real = |$($arg),*| unsafe { NEXT($($arg),*) as i64 };
            intercept(&|| $real($($arg),*), |$faults| $body) as $result
        }
    )*};
}

fn path(name: *const c_char) -> PathBuf {
    // SAFETY: it is only given the path arguments of C functions, which are C strings.
    OsStr::from_bytes(unsafe { CStr::from_ptr(name) }.to_bytes()).into()
}

/// Leads to an open file, even one that has been removed.
fn descriptor(fd: c_int) -> PathBuf {
    Path::new("/proc/self/fd").join(fd.to_string())
}

fn position(fd: c_int) -> u64 {
    // SAFETY: asking for the position changes nothing, whatever `fd` is.
    unsafe { libc::lseek(fd, 0, libc::SEEK_CUR) as u64 }
}

replace! {
    // It is variadic, but Linux passes such integers as it does fixed ones.
    fn open64(name: *const c_char, flags: c_int, mode: mode_t) -> c_int = |faults, real| {
        let creates = flags & libc::O_CREAT != 0 && !path(name).exists();
        creates.then(|| faults.create(&path(name), || real(name, flags, mode)))?
    };
    fn mkdir(name: *const c_char, mode: mode_t) -> c_int = |faults, real| {
        (!path(name).exists()).then(|| faults.create(&path(name), || real(name, mode)))?
    };
    fn rename(from: *const c_char, to: *const c_char) -> c_int = |faults, real| {
        faults.displace("rename to", &path(to), || real(from, to))
    };
    fn unlink(name: *const c_char) -> c_int = |faults, real| {
        faults.displace("removal of", &path(name), || real(name))
    };
    fn write(fd: c_int, bytes: *const c_void, len: usize) -> isize = |faults, real| {
        faults.write(&descriptor(fd), || position(fd), len, |len| real(fd, bytes, len))
    };
    fn pwrite64(fd: c_int, bytes: *const c_void, len: usize, at: off64_t) -> isize = |faults, real| {
        faults.write(&descriptor(fd), || at as u64, len, |len| real(fd, bytes, len, at))
    };
    fn ftruncate64(fd: c_int, len: off64_t) -> c_int = |faults, real| {
        faults.truncate(&descriptor(fd), len as u64, || real(fd, len))
    };
    fn fsync(fd: c_int) -> c_int = |faults, real| faults.sync(&descriptor(fd));
    fn fdatasync(fd: c_int) -> c_int = |faults, real| faults.sync(&descriptor(fd));
    fn clock_gettime(clock: c_int, time: *mut timespec) -> c_int = |faults, real| {
        (clock == libc::CLOCK_REALTIME && real(clock, time) == 0).then(|| {
            // SAFETY: the C library has just filled it in.
            let time = unsafe { &mut *time };
            let nanos = time.tv_nsec + faults.clock_shift_millis() * 1_000_000;
            time.tv_sec += nanos.div_euclid(1_000_000_000);
            time.tv_nsec = nanos.rem_euclid(1_000_000_000);
            Ok(0)
        })
    };
}

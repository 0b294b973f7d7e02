//! An interpreter that profiles itself, and compiles its hot loop for the operands that it sees.

#[cfg(target_arch = "x86_64")]
mod bytecode;
#[cfg(target_arch = "x86_64")]
mod race;
#[cfg(target_arch = "x86_64")]
mod tuner;
#[cfg(target_arch = "x86_64")]
mod x86_64;

fn main() {
    #[cfg(target_arch = "x86_64")]
    race::run();
    #[cfg(not(target_arch = "x86_64"))]
    eprintln!("This example generates code for x86-64 only.");
}

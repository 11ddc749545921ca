mod driver;
mod faults;
mod instructions;

use cuda::memory::{Kind, Memory};
use cuda::ptx::{Launch, parse};

/// A module whose kernel has `%out` pointing at its parameter's buffer, `%thread` set, and `%own`
/// pointing at the thread's 8 bytes of the buffer.
fn module(body: &str) -> String {
    format!(
        ".version 7.8 .target sm_70 .address_size 64
         .visible .entry test(.param .u64 out) .maxntid 64 {{
         .reg .b32 %thread, %a, %b; .reg .b64 %out, %own, %wide; .reg .pred %p, %q;
         ld.param.u64 %out, [out]; mov.u32 %thread, %tid.x; mad.wide.u32 %own, %thread, 8, %out;
         {body} }}"
    )
}

/// Runs one block on a fresh buffer, and gives each thread's word of it.
fn run(threads: u32, body: &str) -> Result<Vec<u64>, String> {
    let (mut memory, size) = (Memory::default(), 8 * threads as usize);
    let out = memory.allocate(size, Kind::Device, 0, 0).unwrap();
    let kernel = parse(&module(body), None)?.remove(0);
    let mut parameters = vec![0; kernel.parameters.size()];
    parameters[kernel.parameters.variables[0].clone()].copy_from_slice(&out.to_le_bytes());
    let launch = Launch { grid: [1; 3], block: [threads, 1, 1], parameters };
    launch.check(&kernel)?;
    launch.run(&kernel, &mut memory, 0)?;
    let bytes = memory.read(out, size).unwrap();
    Ok(bytes.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)).collect())
}

/// Each thread's `%a` at the end of `body`.
fn results(threads: u32, body: &str) -> Vec<u32> {
    let words = run(threads, &format!("{body} st.global.u32 [%own], %a;")).unwrap();
    words.into_iter().map(|word| word as u32).collect()
}

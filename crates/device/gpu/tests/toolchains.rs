//! What real compilers and real HIP runtimes can verify with no GPU.

use std::path::{Path, PathBuf};
use std::process::Command;

use rankwire_gpu::driver::compile_for_amd;
use rankwire_gpu::{Gpus, Kernel, Place, Vendor};
use rankwire_settings::Settings;
use rankwire_tests::{fetch, output_of, scratch};

const AMD_TARGETS: [&str; 3] = ["gfx906", "gfx90a", "gfx942"];

fn kernels() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("kernels")
}

#[test]
#[ignore = "needs clang-19"]
fn the_committed_ptx_is_current() {
    let fresh = scratch("ptx");
    output_of(Command::new(kernels().join("generate")).arg(&fresh));
    assert_eq!(fresh.read_dir().unwrap().count(), Kernel::ALL.len());
    for program in Kernel::ALL.iter().map(|kernel| kernel.program()) {
        let ptx = std::fs::read_to_string(fresh.join(program.part).with_extension("ptx")).unwrap();
        assert!(ptx == program.ptx, "{} is out of date: run crates/device/gpu/kernels/generate", program.part);
    }
}

#[test]
fn the_ptx_suits_old_drivers_and_neither_spills_nor_fuses() {
    for program in Kernel::ALL.iter().map(|kernel| kernel.program()) {
        assert!(program.ptx.starts_with(".version 6.3\n.target sm_53\n"), "{}", program.part);
        // The assembler may fuse a product that has no rounding mode.
        for unwanted in [".local", "fma.", "mul.f", ".ftz"] {
            assert!(!program.ptx.contains(unwanted), "{} has {unwanted}", program.part);
        }
    }
}

#[test]
#[ignore = "needs clang-19"]
fn every_kernel_compiles_for_each_amd_target() {
    let source = scratch("amd-kernels").join("all.hip");
    let entry = "#define ONE(part) extern \"C\" __attribute__((global)) void all_##part(const part it) { it.run(); }";
    let waiting = "#define TWO(part) extern \"C\" __attribute__((global)) void all_##part(const part *it, part::Shared *s) { it->run(*s); }";
    std::fs::write(
        &source,
        format!("#include {:?}\n{entry}\n{waiting}\nPARTS(ONE)\nWAITING_PARTS(TWO)\n", kernels().join("all.cu")),
    )
    .unwrap();
    for target in AMD_TARGETS {
        let mut clang = Command::new("clang++-19");
        clang.args(["-x", "hip", "--cuda-device-only", "-nogpuinc", "-nogpulib", "-std=c++17", "-O3", "-S", "-o-"]);
        clang.args(["-ffp-contract=off", "-DPART=repack", &format!("--offload-arch={target}")]).arg(&source);
        let assembly = output_of(&mut clang);
        assert_eq!(assembly.matches(".amdhsa_kernel all_").count(), Kernel::ALL.len());
        for unwanted in ["v_fma_mix", "v_fma_f16", "v_pk_fma", "v_fma_f64", "v_fmac_f64"] {
            assert!(!assembly.contains(unwanted), "{target} has {unwanted}");
        }
    }
}

/// In a process that finds the runtime in `folder`: it loads, has every call, sees no device, and compiles.
fn real_runtime(folder: &Path, version: (u32, u32), missing: &[&str], targets: &[&str]) {
    if std::env::var_os("LD_LIBRARY_PATH").is_none_or(|path| path != folder) {
        let output =
            rankwire_mock_gpu::this_test().env("LD_LIBRARY_PATH", folder).env("HIP_VISIBLE_DEVICES", "-1").output();
        let output = output.unwrap();
        let text = String::from_utf8_lossy(&output.stderr);
        return assert!(output.status.success() && text.is_empty(), "{}: {text}", output.status);
    }
    let driver = Vendor::Rocm.load().unwrap();
    assert_eq!((driver.version(), driver.device_count(), &driver.missing_calls()[..]), (version, 0, missing));
    assert_eq!(Gpus::new(&Settings::default()).locate(vec![0u8; 1 << 20].as_ptr() as usize), Place::Host);
    let runtime = folder.join(format!("libamdhip64.so.{}", version.0));
    for (target, kernel) in targets.iter().zip([Kernel::StreamMessages, Kernel::ReduceF16, Kernel::StreamCollective]) {
        let code = compile_for_amd(&runtime, version.0, &kernel.program(), target).unwrap();
        let name = format!("rankwire_{}.kd", kernel.program().part);
        assert!(code.starts_with(b"\x7fELF") && code.windows(name.len()).any(|bytes| bytes == name.as_bytes()));
    }
}

#[test]
#[ignore = "needs Debian's libamdhip64-5"]
fn debians_hip_5() {
    let folder = Path::new("/usr/lib/x86_64-linux-gnu");
    real_runtime(folder, (5, 2), &["hipPointerSetAttribute"], &AMD_TARGETS[..2]);
}

#[test]
#[ignore = "needs micromamba"]
fn conda_forges_hip_6() {
    real_runtime(&fetch::conda("hip-6", &["hip-runtime-amd=6.3.3"]).join("lib"), (6, 3), &[], &AMD_TARGETS);
}

//! Checks our numbers, layouts and prototypes against the vendors' own: the headers of CUDA 12.9 and HIP 5.2, and
//! bindings generated from the headers of HIP 6.2 to 7.14.

use std::mem::offset_of;
use std::path::Path;
use std::process::Command;

use libloading::os::unix::Library;
use rankwire_tests::{fetch, output_of, scratch};

use super::backend::{self, Dialect};
use super::calls::Common;
use super::cuda::{self, Copy2d, Copy2dEnd, Cuda};
use super::hip::{self, Hip, PointerAttributes};
use super::{Attribute, MemoryKind, hiprtc};
use crate::error::code;

/// A C expression and its value.
type Claim = (String, usize);
type Prototype = (&'static str, Vec<usize>);

const ATTRIBUTES: [(Attribute, &str, &str); 22] = [
    (Attribute::Integrated, "INTEGRATED", "Integrated"),
    (Attribute::Multiprocessors, "MULTIPROCESSOR_COUNT", "MultiprocessorCount"),
    (Attribute::ClockKilohertz, "CLOCK_RATE", "ClockRate"),
    (Attribute::MemoryClockKilohertz, "MEMORY_CLOCK_RATE", "MemoryClockRate"),
    (Attribute::MemoryBusBits, "GLOBAL_MEMORY_BUS_WIDTH", "MemoryBusWidth"),
    (Attribute::L2Bytes, "L2_CACHE_SIZE", "L2CacheSize"),
    (Attribute::ComputeMajor, "COMPUTE_CAPABILITY_MAJOR", "ComputeCapabilityMajor"),
    (Attribute::ComputeMinor, "COMPUTE_CAPABILITY_MINOR", "ComputeCapabilityMinor"),
    (Attribute::ComputeMode, "COMPUTE_MODE", "ComputeMode"),
    (Attribute::CopyEngines, "ASYNC_ENGINE_COUNT", "AsyncEngineCount"),
    (Attribute::MaxPitch, "MAX_PITCH", "MaxPitch"),
    (Attribute::UnifiedAddressing, "UNIFIED_ADDRESSING", "UnifiedAddressing"),
    (Attribute::MapsHostMemory, "CAN_MAP_HOST_MEMORY", "CanMapHostMemory"),
    (Attribute::HostRegister, "HOST_REGISTER_SUPPORTED", "HostRegisterSupported"),
    (Attribute::ManagedMemory, "MANAGED_MEMORY", "ManagedMemory"),
    (Attribute::ConcurrentManagedAccess, "CONCURRENT_MANAGED_ACCESS", "ConcurrentManagedAccess"),
    (Attribute::DirectManagedAccessFromHost, "DIRECT_MANAGED_MEM_ACCESS_FROM_HOST", "DirectManagedMemAccessFromHost"),
    (Attribute::PageableAccess, "PAGEABLE_MEMORY_ACCESS", "PageableMemoryAccess"),
    (Attribute::MemoryPools, "MEMORY_POOLS_SUPPORTED", "MemoryPoolsSupported"),
    (Attribute::VirtualMemory, "VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED", "VirtualMemoryManagementSupported"),
    (Attribute::Mps, "MPS_ENABLED", ""),
    (Attribute::LargeBar, "", "IsLargeBar"),
];

macro_rules! claims {
    ($($name:expr => $value:expr,)*) => { vec![$(($name.to_string(), $value as usize)),*] };
}

fn compiles(name: &str, preamble: &str, include: &Path, claims: &[Claim], prototypes: &[Prototype]) {
    let mut text = format!(
        "{preamble}\n#include <cstddef>\ntemplate <size_t... N> struct Sizes;\n\
         template <class R, class... A> Sizes<sizeof(A)...> *sizes(R (*)(A...));\nint main() {{\nint wrong = 0;\n"
    );
    for (expression, value) in claims {
        text += &format!("if ((size_t)({expression}) != {value}) wrong = __builtin_puts(\"{expression}\");\n");
    }
    for (name, sizes) in prototypes {
        let sizes = sizes.iter().map(usize::to_string).collect::<Vec<_>>().join(",");
        text += &format!("(void)sizeof(sizes({name}) == (Sizes<{sizes}> *)0);\n");
    }
    let source = scratch(name).join("claims.cpp");
    std::fs::write(&source, text + "return wrong != 0; }").unwrap();
    output_of(Command::new("c++").arg("-I").arg(include).arg(&source).arg("-o").arg(source.with_extension("")));
    output_of(&mut Command::new(source.with_extension("")));
}

#[test]
fn cuda_12() {
    let cuda = Cuda::new(Box::leak(Box::new(Library::this())));
    let mut claims = claims! {
        "CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP" => backend::PORTABLE_AND_MAPPED,
        "CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP" => backend::PORTABLE_AND_MAPPED,
        "CU_STREAM_NON_BLOCKING" => backend::NON_BLOCKING,
        "CU_STREAM_CAPTURE_MODE_RELAXED" => backend::RELAXED_CAPTURE,
        "CUDA_ERROR_STREAM_CAPTURE_IMPLICIT" => code::CAPTURE_IMPLICIT,
        "CU_EVENT_DISABLE_TIMING" => backend::DISABLE_TIMING,
        "CU_POINTER_ATTRIBUTE_SYNC_MEMOPS" => backend::SYNC_MEMOPS,
        "CU_LAUNCH_PARAM_BUFFER_POINTER" => backend::LAUNCH_BUFFER,
        "CU_LAUNCH_PARAM_BUFFER_SIZE" => backend::LAUNCH_BUFFER_SIZE,
        "CU_LAUNCH_PARAM_END" => Cuda::LAUNCH_END,
        "CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS" => cuda.import_flags(),
        "CU_MEMORYTYPE_HOST" => cuda::HOST_MEMORY,
        "CU_MEMORYTYPE_DEVICE" => cuda::DEVICE_MEMORY,
        "CU_MEMORYTYPE_UNIFIED" => cuda::UNIFIED_MEMORY,
        "CU_CTX_SYNC_MEMOPS" => cuda::CONTEXT_SYNC_MEMOPS,
        "CUDA_ERROR_OUT_OF_MEMORY" => code::OUT_OF_MEMORY,
        "CUDA_ERROR_INVALID_VALUE" => code::INVALID_VALUE,
        "CUDA_ERROR_DEVICE_UNAVAILABLE" => code::DEVICE_UNAVAILABLE,
        "CUDA_ERROR_NO_DEVICE" => code::NO_DEVICE,
        "CUDA_ERROR_PEER_ACCESS_UNSUPPORTED" => code::NO_PEER_ACCESS,
        "CUDA_ERROR_NOT_READY" => code::NOT_READY,
        "CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED" => code::PEER_ALREADY_ENABLED,
        "sizeof(CUDA_MEMCPY2D)" => size_of::<Copy2d>(),
        "offsetof(CUDA_MEMCPY2D, srcMemoryType)" => offset_of!(Copy2dEnd, memory_type),
        "offsetof(CUDA_MEMCPY2D, srcDevice)" => offset_of!(Copy2d, from.address),
        "offsetof(CUDA_MEMCPY2D, dstPitch)" => offset_of!(Copy2d, to.pitch),
        "offsetof(CUDA_MEMCPY2D, WidthInBytes)" => offset_of!(Copy2d, width),
    };
    let pointer =
        ["CONTEXT", "MEMORY_TYPE", "BUFFER_ID", "IS_MANAGED", "DEVICE_ORDINAL", "RANGE_START_ADDR", "RANGE_SIZE"];
    let pointer = pointer.iter().zip(cuda::POINTER_ATTRIBUTES);
    claims.extend(pointer.map(|(name, number)| (format!("CU_POINTER_ATTRIBUTE_{name}"), number as usize)));
    claims.extend(ATTRIBUTES.iter().filter_map(|&(attribute, name, _)| {
        Some((format!("CU_DEVICE_ATTRIBUTE_{name}"), cuda.attribute_number(attribute)? as usize))
    }));
    let environment = fetch::pip("cuda-headers", &["nvidia-cuda-runtime-cu12==12.9.79"]);
    let include = output_of(Command::new("find").arg(environment.join("")).args(["-name", "cuda.h", "-printf", "%h"]));
    let prototypes = [Common::prototypes(0), cuda::Calls::prototypes(0)].concat();
    compiles("cuda-headers", "#include <cuda.h>", Path::new(&include), &claims, &prototypes);
}

fn hip_claims(major: u32) -> Vec<Claim> {
    let hip = Hip::of_version(major);
    let memory_type = |kind| {
        let kind_of = |memory_type| hip.memory_kind(&PointerAttributes { memory_type, ..Default::default() });
        (0..16).find(|&memory_type| kind_of(memory_type) == Some(kind)).unwrap()
    };
    let field = |name: &str| format!("offsetof(hipPointerAttribute_t, {name})");
    let mut claims = claims! {
        "hipHostMallocPortable" => backend::PORTABLE_AND_MAPPED & 1,
        "hipHostMallocMapped" => backend::PORTABLE_AND_MAPPED & 2,
        "hipHostRegisterPortable" => backend::PORTABLE_AND_MAPPED & 1,
        "hipHostRegisterMapped" => backend::PORTABLE_AND_MAPPED & 2,
        "hipStreamNonBlocking" => backend::NON_BLOCKING,
        "hipStreamCaptureModeRelaxed" => backend::RELAXED_CAPTURE,
        "hipErrorStreamCaptureImplicit" => code::CAPTURE_IMPLICIT,
        "hipEventDisableTiming" => backend::DISABLE_TIMING,
        "hipStreamWaitValueGte" => 0,
        "HIP_IPC_HANDLE_SIZE" => size_of::<super::IpcHandle>(),
        "HIP_POINTER_ATTRIBUTE_SYNC_MEMOPS" => backend::SYNC_MEMOPS,
        "HIP_POINTER_ATTRIBUTE_BUFFER_ID" => hip::BUFFER_ID,
        "hipIpcMemLazyEnablePeerAccess" => hip.import_flags(),
        "hipDeviceMallocFinegrained" => hip::FINE_GRAINED,
        "hipMemcpyDefault" => hip::COPY_DEFAULT,
        "hipMemoryTypeHost" => memory_type(MemoryKind::Pinned),
        "hipMemoryTypeDevice" => memory_type(MemoryKind::Device),
        if major == 5 { "hipMemoryTypeUnified" } else { "hipMemoryTypeManaged" } => memory_type(MemoryKind::Managed),
        "hipErrorOutOfMemory" => code::OUT_OF_MEMORY,
        "hipErrorInvalidValue" => code::INVALID_VALUE,
        "hipErrorNoDevice" => code::NO_DEVICE,
        "hipErrorInvalidDevice" => hip::INVALID_DEVICE,
        "hipErrorPeerAccessUnsupported" => code::NO_PEER_ACCESS,
        "hipErrorNotReady" => code::NOT_READY,
        "hipErrorPeerAccessAlreadyEnabled" => code::PEER_ALREADY_ENABLED,
        "sizeof(hipPointerAttribute_t)" => size_of::<PointerAttributes>(),
        field("device") => offset_of!(PointerAttributes, device),
        field("devicePointer") => offset_of!(PointerAttributes, device_pointer),
        field("hostPointer") => offset_of!(PointerAttributes, host_pointer),
        field("isManaged") => offset_of!(PointerAttributes, managed),
    };
    claims.extend(ATTRIBUTES.iter().filter_map(|&(attribute, _, name)| {
        Some((format!("hipDeviceAttribute{name}"), hip.attribute_number(attribute)? as usize))
    }));
    claims
}

fn hip_prototypes() -> Vec<Prototype> {
    [Common::prototypes(1), hip::Calls::prototypes(0), hiprtc::Calls::prototypes(0)].concat()
}

#[test]
#[ignore = "needs Debian's libamdhip64-dev"]
fn hip_5() {
    let launch = claims! {
        "HIP_LAUNCH_PARAM_BUFFER_POINTER" => backend::LAUNCH_BUFFER,
        "HIP_LAUNCH_PARAM_BUFFER_SIZE" => backend::LAUNCH_BUFFER_SIZE,
        "HIP_LAUNCH_PARAM_END" => Hip::LAUNCH_END,
    };
    let preamble = "#define __HIP_PLATFORM_AMD__\n#define __HIP_DISABLE_CPP_FUNCTIONS__\n\
                    #include <hip/hip_runtime_api.h>\n#include <hip/hiprtc.h>";
    let mut prototypes = hip_prototypes();
    // The first came later, and the others are overloaded in C++.
    prototypes.retain(|(name, _)| !["hipPointerSetAttribute", "hipMalloc", "hipHostMalloc"].contains(name));
    compiles("hip-headers", preamble, Path::new("/usr/include"), &[hip_claims(5), launch].concat(), &prototypes);
}

#[test]
fn hip_6_and_7() {
    let project = scratch("hip-bindings");
    let manifest = "[package]\nname = 'fetch'\nedition = '2024'\n[lib]\npath = 'lib.rs'\n[workspace]\n\
                    [dependencies]\ncubecl-hip-sys = '=7.14.6085002'";
    std::fs::write(project.join("Cargo.toml"), manifest).unwrap();
    std::fs::write(project.join("lib.rs"), "").unwrap();
    let metadata = output_of(Command::new(env!("CARGO")).args(["metadata", "--format-version=1"]).current_dir(project));
    let crate_manifest = metadata.split('"').find(|text| text.ends_with("cubecl-hip-sys-7.14.6085002/Cargo.toml"));
    let files = std::fs::read_dir(Path::new(crate_manifest.unwrap()).with_file_name("src/bindings")).unwrap();
    let mut majors = Vec::new();
    for path in files.map(|file| file.unwrap().path()).filter(|path| !path.ends_with("mod.rs")) {
        let text: String = std::fs::read_to_string(&path).unwrap().split_whitespace().collect();
        let after = |mark: &str| text.split_once(mark).map(|(_, rest)| rest);
        let value = |expression: &str| -> Option<usize> {
            if let Some((_, call)) = expression.split_once('(') {
                // The struct has only pointers and 32-bit fields, and no padding.
                let fields = after("pubstructhipPointerAttribute_t{")?.split_once('}')?.0.split_terminator(',');
                let wanted = call.split_once(", ").map(|(_, field)| format!("pub{}", field.replace(')', ":")));
                let before = fields.take_while(|field| wanted.as_ref().is_none_or(|wanted| !field.contains(wanted)));
                return Some(before.map(|field| if field.contains("*mut") { 8 } else { 4 }).sum());
            }
            let number =
                after(&format!("const{expression}:")).or(after(&format!("_{expression}:")))?.split_once('=')?.1;
            number.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
        };
        majors.push(value("HIP_VERSION_MAJOR").unwrap());
        for (expression, ours) in hip_claims(majors[majors.len() - 1] as u32) {
            assert_eq!(value(&expression), Some(ours), "{expression} in {path:?}");
        }
        for (name, sizes) in hip_prototypes() {
            let parameters = after(&format!("pubfn{name}(")).and_then(|rest| rest.split_once(")->"));
            let count = parameters.map(|(list, _)| list.split(',').filter(|part| !part.is_empty()).count());
            assert_eq!(count, Some(sizes.len()), "{name} in {path:?}");
        }
    }
    assert!(majors.contains(&6) && majors.contains(&7));
}

//! A program or library on disk: its unwinding tables, its symbols and its lines.

use addr2line::gimli::{Dwarf, EndianSlice, LittleEndian};
use elf::abi::{ELFCOMPRESS_ZLIB, PF_X, PT_LOAD, SHT_NOBITS, STB_LOCAL, STT_FUNC, STT_GNU_IFUNC};
use framehop::ExplicitModuleSectionInfo;
use std::cell::OnceCell;
use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::File;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

type Elf = elf::ElfBytes<'static, elf::endian::LittleEndian>;
type Lines = addr2line::Context<EndianSlice<'static, LittleEndian>>;

/// The files that have been read, by device and inode, since a node's ranks map the same ones. They stay mapped.
#[derive(Default)]
pub struct Images(pub(crate) HashMap<String, Option<Rc<Image>>>);

pub(crate) struct Image {
    path: PathBuf,
    elf: Elf,
    /// The file into which its debugging information has been split.
    separate: OnceCell<Option<Elf>>,
    lines: OnceCell<Option<Lines>>,
}

/// A function, and the place in it.
#[derive(Default)]
pub(crate) struct Source {
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
}

fn map(path: &Path) -> Option<Elf> {
    // SAFETY: it is only read, as untrusted bytes. Linkers and installers replace such a file rather than rewrite it.
    let mapping = unsafe { memmap2::Mmap::map(&File::open(path).ok()?) }.ok()?;
    Elf::minimal_parse(Box::leak(Box::new(mapping))).ok()
}

fn section(elf: &Elf, name: &str) -> Option<&'static [u8]> {
    let header = elf.section_header_by_name(name).ok()?.filter(|header| header.sh_type != SHT_NOBITS)?;
    match elf.section_data(&header).ok()? {
        (bytes, None) => Some(bytes),
        (bytes, Some(packing)) if packing.ch_type == ELFCOMPRESS_ZLIB => {
            let unpacked = miniz_oxide::inflate::decompress_to_vec_zlib_with_limit(bytes, packing.ch_size as usize);
            Some(unpacked.ok()?.leak())
        }
        _ => None,
    }
}

fn build_id(elf: &Elf) -> Option<&'static [u8]> {
    // The note's header and its owner's name come first.
    section(elf, ".note.gnu.build-id")?.get(16..)
}

/// Of several names for one function, the one that a programmer would have written.
fn symbol_at(elf: &Elf, address: u64) -> Option<&'static str> {
    let tables = [elf.dynamic_symbol_table(), elf.symbol_table()].into_iter().flatten().flatten();
    let covering = tables.flat_map(|(symbols, names)| {
        let functions = symbols.into_iter().filter(|symbol| [STT_FUNC, STT_GNU_IFUNC].contains(&symbol.st_symtype()));
        let covering = functions.filter(move |symbol| address.wrapping_sub(symbol.st_value) < symbol.st_size);
        covering.filter_map(move |symbol| Some((symbol.st_bind(), names.get(symbol.st_name as usize).ok()?)))
    });
    let unversioned = covering.map(|(binding, name)| (binding, name.split('@').next().unwrap_or(name)));
    unversioned.min_by_key(|&(binding, name)| (binding == STB_LOCAL, name.starts_with('_'), name.len())).map(|it| it.1)
}

/// As C++, Rust or Fortran spells it.
fn demangled(name: &str) -> String {
    let of_gfortran = || name.strip_prefix("__")?.split_once("_MOD_");
    let of_flang = || name.strip_prefix("_QM")?.split_once('P');
    match of_gfortran().or_else(of_flang) {
        Some((module, procedure)) => format!("{module}::{procedure}"),
        None if name.starts_with("_Z") || name.starts_with("_R") => addr2line::demangle_auto(name.into(), None).into(),
        None => name.into(),
    }
}

impl Image {
    /// `path` is the name that the process has for `file`.
    pub fn open(file: &Path, path: &Path) -> Option<Self> {
        map(file).map(|elf| Self::new(elf, path))
    }

    pub fn from_memory(bytes: Vec<u8>) -> Option<Self> {
        Elf::minimal_parse(bytes.leak()).ok().map(|elf| Self::new(elf, Path::new("")))
    }

    fn new(elf: Elf, path: &Path) -> Self {
        Self { path: path.into(), elf, separate: OnceCell::new(), lines: OnceCell::new() }
    }

    /// What is added to the file's addresses, if its code from `offset` is mapped at `range`.
    pub fn bias(&self, range: &Range<u64>, offset: u64) -> Option<u64> {
        let mut code = self.elf.segments()?.iter().filter(|it| it.p_type == PT_LOAD && it.p_flags & PF_X != 0);
        let end = offset + (range.end - range.start);
        let segment = code.find(|it| it.p_offset < end && offset < it.p_offset.saturating_add(it.p_filesz))?;
        Some(range.start.wrapping_sub(offset).wrapping_add(segment.p_offset).wrapping_sub(segment.p_vaddr))
    }

    pub fn unwinding_tables(&self) -> ExplicitModuleSectionInfo<&'static [u8]> {
        let range = |name| {
            let header = self.elf.section_header_by_name(name).ok()??;
            Some(header.sh_addr..header.sh_addr.saturating_add(header.sh_size))
        };
        ExplicitModuleSectionInfo {
            text_svma: range(".text"),
            got_svma: range(".got"),
            eh_frame_svma: range(".eh_frame"),
            eh_frame: section(&self.elf, ".eh_frame"),
            eh_frame_hdr_svma: range(".eh_frame_hdr"),
            eh_frame_hdr: section(&self.elf, ".eh_frame_hdr"),
            debug_frame: section(&self.elf, ".debug_frame"),
            ..ExplicitModuleSectionInfo::default()
        }
    }

    /// Where gdb would look: by the build id, and by the name in `.gnu_debuglink`.
    fn find_separate(&self) -> Option<Elf> {
        let id = build_id(&self.elf);
        let by_id = id.and_then(<[u8]>::split_first).map(|(first, rest)| {
            let rest: String = rest.iter().map(|byte| format!("{byte:02x}")).collect();
            PathBuf::from(format!("/usr/lib/debug/.build-id/{first:02x}/{rest}.debug"))
        });
        let link = section(&self.elf, ".gnu_debuglink").and_then(|link| link.split(|&byte| byte == 0).next());
        let by_name = link.map(OsStr::from_bytes).zip(self.path.parent());
        let by_name =
            by_name.into_iter().flat_map(|(name, folder)| [folder.join(name), folder.join(".debug").join(name)]);
        by_id.into_iter().chain(by_name).filter_map(|path| map(&path)).find(|found| build_id(found) == id)
    }

    fn files(&self) -> impl Iterator<Item = &Elf> {
        let separate = std::iter::once_with(|| self.separate.get_or_init(|| self.find_separate()));
        [&self.elf].into_iter().chain(separate.flatten())
    }

    fn read_lines(&self) -> Option<Lines> {
        let elf = self.files().find(|elf| matches!(elf.section_header_by_name(".debug_info"), Ok(Some(_))))?;
        let load = |id: addr2line::gimli::SectionId| {
            // Where variables lie is most of the bytes, and of no use here.
            let bytes = (!id.name().starts_with(".debug_loc")).then(|| section(elf, id.name())).flatten();
            Ok::<_, ()>(EndianSlice::new(bytes.unwrap_or_default(), LittleEndian))
        };
        Lines::from_dwarf(Dwarf::load(load).ok()?).ok()
    }

    /// The function at an address, after those that were inlined into it. There is at least one.
    pub fn sources(&self, address: u64, wants_lines: bool) -> Vec<Source> {
        let lines = wants_lines.then(|| self.lines.get_or_init(|| self.read_lines()).as_ref()).flatten();
        let mut frames = lines.and_then(|lines| lines.find_frames(address).skip_all_loads().ok());
        let source = |frame: addr2line::Frame<_>| Source {
            function: frame.function.and_then(|function| function.raw_name().ok().map(|name| demangled(&name))),
            file: frame.location.as_ref().and_then(|place| place.file).map(Into::into),
            line: frame.location.and_then(|place| place.line),
        };
        let mut sources: Vec<_> = std::iter::from_fn(|| frames.as_mut()?.next().ok()?).map(source).collect();
        let mut outermost = sources.pop().unwrap_or_default();
        let symbol = || self.files().find_map(|elf| symbol_at(elf, address)).map(demangled);
        outermost.function = outermost.function.or_else(symbol);
        sources.push(outermost);
        sources
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_spelt_as_in_their_languages() {
        let names =
            ["_ZN4mesh6refineEi", "__mesh_MOD_refine", "_QMmeshPrefine", "_ZN4mesh6refine17h0123456789abcdefE", "f"];
        assert_eq!(names.map(demangled), ["mesh::refine(int)", "mesh::refine", "mesh::refine", "mesh::refine", "f"]);
    }
}

//! Which code lies where in a process.

use crate::image::{Image, Images};
use crate::walk::Memory;
use framehop::{MayAllocateDuringUnwind, Module, Unwinder, UnwinderNative};
use rankwire_stack::PAGE;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::rc::Rc;

/// An executable mapping.
struct Region {
    range: Range<u64>,
    offset: u64,
    /// Its device and inode.
    identity: String,
    path: String,
    /// Once a frame has been found in it.
    code: Option<Rc<Code>>,
}

pub(crate) struct Code {
    /// The file's name without its folder, or nothing for code that was made at run time.
    pub name: String,
    pub bias: u64,
    pub image: Option<Rc<Image>>,
}

/// It must be alive while its stacks are unwound.
pub struct Process<'a> {
    id: u32,
    images: &'a mut Images,
    regions: Vec<Region>,
    pub(crate) unwinder: UnwinderNative<&'static [u8], MayAllocateDuringUnwind>,
}

fn parse(line: &str) -> Option<Region> {
    let [range, rights, offset, device, inode, ref path @ ..] = line.splitn(6, ' ').collect::<Vec<_>>()[..] else {
        return None;
    };
    let ((start, end), number) = (range.split_once('-')?, |text| u64::from_str_radix(text, 16).ok());
    let (range, offset, path) = (number(start)?..number(end)?, number(offset)?, path.concat().trim_start().into());
    rights.contains('x').then(|| Region { range, offset, identity: format!("{device} {inode}"), path, code: None })
}

impl Region {
    fn read_image(&self, process: u32, memory: &mut dyn Memory) -> Option<Image> {
        if self.path == "[vdso]" {
            let mut pages = vec![[0; PAGE]; (self.range.end - self.range.start) as usize / PAGE];
            let mut places = self.range.clone().step_by(PAGE).zip(&mut pages);
            return places.all(|(at, page)| memory.read_page(at, page)).then(|| Image::from_memory(pages.concat()))?;
        }
        // The process may see other files than we do, and its program may have been rebuilt since it started.
        let (path, program) = (Path::new(&self.path), PathBuf::from(format!("/proc/{process}/exe")));
        let program = program.read_link().is_ok_and(|target| target == path).then_some(program);
        let files = program.into_iter().chain([format!("/proc/{process}/root{}", self.path).into(), path.into()]);
        files.filter(|file| file.is_file()).find_map(|file| Image::open(&file, path))
    }
}

impl<'a> Process<'a> {
    pub fn open(id: u32, images: &'a mut Images) -> io::Result<Self> {
        let maps = std::fs::read(format!("/proc/{id}/maps"))?;
        let regions = String::from_utf8_lossy(&maps).lines().filter_map(parse).collect();
        Ok(Self { id, images, regions, unwinder: UnwinderNative::new() })
    }

    /// `None` where there is no code. Files are opened only as frames are found in them.
    pub(crate) fn code_at(&mut self, address: u64, memory: &mut dyn Memory) -> Option<Rc<Code>> {
        let index = self.regions.partition_point(|region| region.range.end <= address);
        let region = self.regions.get_mut(index).filter(|region| region.range.contains(&address))?;
        if region.code.is_none() {
            let known = self.images.0.entry(format!("{} {}", region.identity, region.path));
            let image = known.or_insert_with(|| region.read_image(self.id, memory).map(Rc::new)).clone();
            let bias = image.as_ref().and_then(|image| image.bias(&region.range, region.offset));
            if let Some((image, bias)) = image.as_ref().zip(bias) {
                let tables = image.unwinding_tables();
                self.unwinder.add_module(Module::new(String::new(), region.range.clone(), bias, tables));
            }
            let name = region.path.rsplit('/').next().unwrap_or_default().trim_end_matches(" (deleted)").into();
            let start = region.range.start.wrapping_sub(region.offset);
            region.code = Some(Rc::new(Code { name, bias: bias.unwrap_or(start), image: bias.and(image) }));
        }
        region.code.clone()
    }
}

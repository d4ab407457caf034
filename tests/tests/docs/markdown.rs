//! As much Markdown as the manual uses: fenced blocks, inline links and headings.

use std::fmt;
use std::fs;
use std::path::{Path, PathBuf};

use rankwire_tests::root;

pub struct Block {
    /// Relative to the root of the repository.
    pub page: PathBuf,
    pub line: usize,
    pub language: String,
    pub text: String,
}

impl fmt::Display for Block {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.page.display(), self.line)
    }
}

pub struct Page {
    pub blocks: Vec<Block>,
    /// All that is outside the blocks.
    prose: String,
}

/// The pages at the root of the repository and in `docs/`.
pub fn pages() -> Vec<PathBuf> {
    let names = |folder| root().join(folder).read_dir().unwrap().map(|entry| entry.unwrap().file_name());
    let files = ["", "docs"].into_iter().flat_map(|folder| names(folder).map(move |name| Path::new(folder).join(name)));
    files.filter(|file| file.extension() == Some("md".as_ref())).collect()
}

impl Page {
    pub fn read(page: &Path) -> Self {
        let text = fs::read_to_string(root().join(page)).unwrap();
        let (mut blocks, mut prose, mut open) = (Vec::new(), String::new(), None);
        for (line, text) in (1..).zip(text.split_inclusive('\n')) {
            match (text.trim().strip_prefix("```"), &mut open) {
                (Some(language), None) => {
                    open = Some(Block { page: page.into(), line, language: language.into(), text: String::new() });
                }
                (Some(_), Some(_)) => blocks.extend(open.take()),
                (None, Some(block)) => block.text += text,
                (None, None) => prose += text,
            }
        }
        assert!(open.is_none(), "{page:?} leaves a block open");
        Self { blocks, prose }
    }

    pub fn links(&self) -> impl Iterator<Item = &str> {
        self.prose.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0))
    }

    /// Whether a heading has this anchor, as GitHub spells it.
    pub fn has_anchor(&self, anchor: &str) -> bool {
        let headings = self.prose.lines().filter_map(|line| Some(line.strip_prefix('#')?.split_once(' ')?.1));
        let dropped = |c: char| !c.is_alphanumeric() && !" -_".contains(c);
        headings.into_iter().any(|heading| heading.to_lowercase().replace(dropped, "").replace(' ', "-") == anchor)
    }
}

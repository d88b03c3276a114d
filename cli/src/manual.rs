//! `symheap manual`: man pages and shell completions, made from the command lines' definitions.

use std::path::Path;
use std::{fs, io};

use clap::CommandFactory;
use clap_complete::Shell;

use crate::args::{Oshrun, Symheap};
use crate::compile::Language;
use crate::error::Error;

/// Writes under `share`, in the places where man and the shells look.
pub fn write(share: &Path) -> Result<u8, Error> {
    man_pages(share).and_then(|()| completions(share)).map(|()| 0).map_err(|error| {
        Error::new(format!(
            "manual: cannot write under {share:?}: {error}; name a folder that you can write to"
        ))
    })
}

fn man_pages(share: &Path) -> io::Result<()> {
    let folder = share.join("man/man1");
    fs::create_dir_all(&folder)?;
    let oshrun = Oshrun::command().display_name("oshrun");
    [Symheap::command(), oshrun]
        .into_iter()
        .chain([Language::C, Language::CXX, Language::FORTRAN].map(|language| language.command()))
        .try_for_each(|command| clap_mangen::generate_to(command, &folder))
}

/// The wrappers get no completions, because a shell's default of file names suits a compiler.
fn completions(share: &Path) -> io::Result<()> {
    for mut command in [Symheap::command(), Oshrun::command()] {
        let name = command.get_name().to_owned();
        for (shell, folder, file) in [
            (Shell::Bash, "bash-completion/completions", name.clone()),
            (Shell::Zsh, "zsh/site-functions", format!("_{name}")),
            (Shell::Fish, "fish/vendor_completions.d", format!("{name}.fish")),
        ] {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut command, &name, &mut script);
            let folder = share.join(folder);
            fs::create_dir_all(&folder)?;
            fs::write(folder.join(file), script)?;
        }
    }
    Ok(())
}

//! For `plan`: whether the programs that a step would start are there.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use partwise_base::{Result, bail};
use partwise_job::{Process, Step, Work};
use partwise_plan::BoundJob;

const SCRIPTS: &[&str] = &[".jar", ".js", ".php", ".pl", ".py", ".rb", ".sh"];

fn can_run(path: &Path) -> bool {
    path.metadata()
        .is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}

fn check(arguments: &[String], folder: &Path) -> Result<()> {
    let Some((program, rest)) = arguments.split_first() else {
        return Ok(());
    };
    let is_there = if program.contains('/') {
        can_run(&folder.join(program))
    } else {
        let path = std::env::var_os("PATH").unwrap_or_default();
        std::env::split_paths(&path).any(|place| can_run(&folder.join(place).join(program)))
    };
    if !is_there {
        bail!(
            Permanent,
            "there is no program {program} to run; is it installed, executable, and on the PATH?"
        );
    }
    // Only an interpreter's first argument is sure to be a file that it reads.
    let name = program.rsplit('/').next().unwrap_or_default();
    let name = name.trim_end_matches(|letter: char| letter.is_ascii_digit() || letter == '.');
    let is_interpreter = [
        "bash", "java", "node", "perl", "php", "python", "ruby", "sh",
    ]
    .contains(&name);
    let script = rest
        .iter()
        .find(|argument| !argument.starts_with('-'))
        .filter(|argument| {
            is_interpreter
                && !argument.contains(' ')
                && SCRIPTS.iter().any(|end| argument.ends_with(end))
        });
    if let Some(script) = script.filter(|script| !folder.join(script).exists()) {
        bail!(
            Permanent,
            "there is no file {script} for {program}; paths start at the job's folder"
        );
    }
    Ok(())
}

pub(crate) fn check_programs(job: &BoundJob, step: &Step) -> Result<()> {
    let mut programs = Vec::new();
    if let Work::Command(arguments) = &step.work {
        programs.push(&arguments[..]);
    }
    programs.extend(step.processes().iter().filter_map(Process::command));
    for arguments in programs {
        check(&job.arguments(arguments)?, job.file.folder())?;
    }
    Ok(())
}

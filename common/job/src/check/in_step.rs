//! The checks of the keys that keep tables in step: `since`, `delete`, `create`, and the modes that
//! need the whole input. A mistake in these loses rows.

use super::{At, Checked};
use crate::keys::{JobKeys, ReadKeys, StepKeys, WriteKeys};
use crate::{MaxDeletes, MergeMode, Mode, OnMissing, Template};

pub(super) fn check(job: &JobKeys, step: &StepKeys, step_at: &At) -> Checked {
    let Some(read) = &step.read else {
        return Ok(());
    };
    check_since(step, read, &step_at.key("read"))?;
    check_delete(step, read, &step_at.key("read").key("delete"))?;
    for (index, write) in step.write.iter().enumerate() {
        let at = step_at.key("write").key(index);
        check_whole_input(step, read, write, &at.key("mode"))?;
        check_create(job, write, &at.key("create"))?;
        let overwrites = matches!(write.mode, Mode::Upsert | Mode::Update);
        at.key("mode").refuse_if(
            read.since.is_some() && write.aggregates() && overwrites,
            "with `since`, the totals of the new rows alone would overwrite those of all; use \
             mode = \"add\"",
        )?;
        let at_limit = at.key("max_deletes");
        at_limit.refuse_if(
            write.max_deletes.is_some() && write.mode != Mode::Mirror,
            "`max_deletes` needs `mode = \"mirror\"`",
        )?;
        MaxDeletes::of(write.max_deletes.as_ref()).map_err(|why| at_limit.fault(why))?;
        if read.delete {
            check_writer_of_move(job, step, write, &at)?;
        }
    }
    Ok(())
}

fn check_since(step: &StepKeys, read: &ReadKeys, at: &At) -> Checked {
    if read.since.is_none() {
        return at.none_of(keys!(read; lag), "needs `since`");
    }
    let at = at.key("since");
    at.refuse_if(
        read.pattern().is_some(),
        "`since` is for a table or a query; for new files, use `once`",
    )?;
    at.refuse_if(
        read.delete,
        "a move leaves no row to take twice, so it needs no mark; take `since` out",
    )?;
    at.refuse_if(
        step.merge == Some(MergeMode::Parallel),
        "a parallel merge that is cancelled leaves some groups written, which no later run could \
         finish; take `merge` out",
    )
}

fn check_delete(step: &StepKeys, read: &ReadKeys, at: &At) -> Checked {
    if !read.delete {
        return Ok(());
    }
    at.refuse_if(
        read.pattern().is_some(),
        "`delete` is for a table; for files, use `move_to`",
    )?;
    at.refuse_if(
        read.table.is_none(),
        "`delete` needs `table`, whose primary key finds the rows; narrow it with `where`",
    )?;
    at.refuse_if(
        step.write.is_empty(),
        "a move deletes only rows that it has written; add a writer, or delete them with `sql`",
    )
}

fn check_writer_of_move(job: &JobKeys, step: &StepKeys, write: &WriteKeys, at: &At) -> Checked {
    at.refuse_if(
        write.aggregates(),
        "a move may have to take rows back, which totals cannot follow; sum the target in a later \
         step",
    )?;
    let can_be_withdrawn = write.sql.is_none() && write.mode != Mode::Update;
    let diverts = matches!(write.on_missing, Some(OnMissing::Table(_)));
    at.refuse_if(
        job.source(step) != job.target(step) && (!can_be_withdrawn || diverts),
        "a move to another database may have to take its copy back, so it needs a `table` that it \
         inserts or upserts into",
    )
}

fn check_whole_input(step: &StepKeys, read: &ReadKeys, write: &WriteKeys, at: &At) -> Checked {
    let mode = match write.mode {
        Mode::Replace => "replace",
        Mode::Mirror => "mirror",
        Mode::Verify => "verify",
        Mode::Insert | Mode::Upsert | Mode::Update | Mode::Add => return Ok(()),
    };
    for (key, is_given) in [
        ("since", read.since.is_some()),
        ("once", read.once.is_some()),
        ("delete", read.delete),
    ] {
        at.refuse_if(
            is_given,
            format!(
                "`{mode}` needs the whole input, and with `{key}` a run has only what is new; take \
                 `{key}` out, or use mode = \"upsert\" for rows and \"add\" for totals"
            ),
        )?;
    }
    if write.mode == Mode::Replace {
        return at.refuse_if(
            step.merge == Some(MergeMode::Parallel),
            "`replace` needs its rows and their totals to appear together, and with `merge = \
             \"parallel\"` they do not; take `merge` out",
        );
    }
    at.refuse_if(
        write.aggregates(),
        format!("`{mode}` is for rows; make the totals in a `query`, with GROUP BY"),
    )?;
    at.refuse_if(
        step.write.len() > 1,
        format!("`{mode}` is its step's only writer; give the others a step of their own"),
    )
}

fn check_create(job: &JobKeys, write: &WriteKeys, at: &At) -> Checked {
    if !write.create {
        return Ok(());
    }
    let Some(table) = &write.table else {
        return Err(at.fault("`create` needs `table`"));
    };
    at.refuse_if(
        matches!(write.mode, Mode::Update | Mode::Verify),
        "this `mode` puts no row into a new table; take `create` out",
    )?;
    let template = Template::parse(table);
    match template
        .names()
        .find(|name| !job.params.contains_key(*name))
    {
        Some(name) => Err(at.fault(format!("{{{name}}} is no parameter"))),
        None => Ok(()),
    }
}

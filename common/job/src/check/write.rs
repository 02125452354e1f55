//! The checks of `write` and `merge`.

use partwise_data::aggregate::Function;
use partwise_data::spelling::same_name;
use partwise_syntax::Statement;

use super::{At, Checked, MISPLACED_RANGE, check_database, check_query, file_write, statements};
use crate::keys::{JobKeys, StepKeys, WriteColumns, WriteKeys, listed};
use crate::{Grouping, MergeMode, Mode, OnMissing, Operand, grouping};

pub(super) fn check_writes(job: &JobKeys, step: &StepKeys, step_at: &At) -> Checked {
    let aggregates = step.write.iter().any(WriteKeys::aggregates);
    let cause = "`merge` is for steps with aggregates; rows are written by all workers anyway";
    step_at
        .key("merge")
        .refuse_if(step.merge.is_some() && !aggregates, cause)?;
    for (index, write) in step.write.iter().enumerate() {
        let at = step_at.key("write").key(index);
        at.one_of("a writer", keys!(write; table, sql, file))?;
        check_target(job, step, write, &at)?;
        check_mode(job, step, write, &at)?;
        if write.aggregates() {
            let grouping = check_grouping(write, &at)?;
            if step.merge == Some(MergeMode::Parallel) {
                check_parallel(write, &grouping, &at)?;
            }
        }
    }
    Ok(())
}

fn check_target(job: &JobKeys, step: &StepKeys, write: &WriteKeys, at: &At) -> Checked {
    const ONE_TARGET: &str = "a step writes to one database, or to files, so that a chunk is one \
        transaction; add a step";
    at.refuse_if(
        write.file.is_some() != step.write[0].file.is_some(),
        ONE_TARGET,
    )?;
    if write.table.is_none() {
        let of_tables = [
            ("mode", write.mode != Mode::Insert),
            ("key", write.key.is_some()),
        ];
        at.none_of(&of_tables, "needs `table`")?;
    }
    if let Some(file) = &write.file {
        return file_write::check_file(job, step, write, file, at);
    }
    let database = job.database(step, &write.database);
    check_database(job, database, at)?;
    at.key("database")
        .refuse_if(database != job.target(step), ONE_TARGET)?;
    at.none_of(
        keys!(write; delimiter, escape_formulas, null, header, encoding, format, widths),
        "needs `file`",
    )?;
    at.none_of(keys!(write; decimal, line_end), "needs `file`")?;
    at.key("columns").refuse_if(
        matches!(write.columns, Some(WriteColumns::Fixed(_))),
        "positions are for a `file` of fixed width; list the columns' names",
    )?;
    if let Some(sql) = &write.sql {
        let statements = statements(job, database, sql.list(), &at.key("sql"))?;
        at.key("sql").refuse_if(
            statements.iter().any(Statement::uses_range),
            MISPLACED_RANGE,
        )?;
        at.none_of(keys!(write; columns), "does not apply to `sql`")?;
    }
    Ok(())
}

fn check_mode(job: &JobKeys, step: &StepKeys, write: &WriteKeys, at: &At) -> Checked {
    let only_inserts = matches!(write.mode, Mode::Insert | Mode::Replace);
    let cause = "`key` needs a `mode` that finds rows, such as \"upsert\"; to insert only the rows that \
        are new, write with `sql`, as in INSERT … ON CONFLICT DO NOTHING";
    at.key("key")
        .refuse_if(write.key.is_some() && only_inserts && !write.create, cause)?;
    let may_miss = match &write.on_missing {
        None => true,
        Some(OnMissing::Table(_)) => write.mode == Mode::Update,
        Some(OnMissing::Ignore) if write.mode == Mode::Mirror => true,
        Some(_) => write.mode == Mode::Update || write.sql.is_some(),
    };
    at.key("on_missing").refuse_if(
        !may_miss,
        "`on_missing` needs `mode = \"update\"`; with `sql` it may be \"reject\" or \"ignore\", \
         and with `mirror` \"ignore\"",
    )?;
    let scopes = [("where", write.filter.is_some()), ("all", write.all)];
    match write.mode {
        Mode::Replace => {
            let scopes = [("where", write.filter.is_some()), ("all = true", write.all)];
            at.one_of("`mode = \"replace\"`", &scopes)?
        }
        Mode::Mirror | Mode::Verify => at.key("all").refuse_if(
            write.filter.is_some() && write.all,
            "give `where` or `all`, and not both",
        )?,
        _ => at.none_of(
            &scopes,
            "needs `mode = \"replace\"`, \"mirror\" or \"verify\"",
        )?,
    }
    if let Some(filter) = &write.filter {
        check_query(job, job.target(step), filter, &at.key("where"))?;
    }
    at.key("mode").refuse_if(
        write.mode == Mode::Add && !write.aggregates(),
        "this mode is for aggregates",
    )
}

fn check_grouping(write: &WriteKeys, at: &At) -> Result<Grouping, super::Fault> {
    if !matches!(write.columns, Some(WriteColumns::Fixed(_))) {
        at.none_of(keys!(write; columns), "does not apply to aggregates")?;
    }
    for text in listed(&write.group_by) {
        grouping::key(text).map_err(|cause| at.key("group_by").fault(cause))?;
    }
    let grouping = Grouping::of(write).map_err(|cause| at.key("aggregate").fault(cause))?;
    let outputs = grouping.outputs();
    at.refuse_if(
        outputs.is_empty(),
        "name a key in `group_by`, or a figure in `aggregate`",
    )?;
    for (index, name) in outputs.iter().enumerate() {
        let cause = format!("two values would go to the column `{name}`; rename one with AS");
        at.refuse_if(outputs[..index].contains(name), cause)?;
    }
    let adds_up = |(_, function): &(String, Function<Operand>)| {
        !matches!(function, Function::Avg(_) | Function::CountDistinct(_))
    };
    let cause = "averages and distinct counts cannot be added up; keep a sum and a count";
    at.key("mode").refuse_if(
        write.mode == Mode::Add && !grouping.figures.iter().all(adds_up),
        cause,
    )?;
    Ok(grouping)
}

/// A parallel merge writes its groups at different times, and in no fixed order.
fn check_parallel(write: &WriteKeys, grouping: &Grouping, at: &At) -> Checked {
    at.key("file").refuse_if(
        write.file.is_some(),
        "a file is put together by one worker, so `merge = \"parallel\"` cannot apply; take it out",
    )?;
    at.key("mode").refuse_if(
        write.mode == Mode::Replace,
        "`replace` needs its groups to appear together, and with `merge = \"parallel\"` they do \
         not; take `merge` out, or delete the old rows in a step of their own",
    )?;
    let Some(key) = write.key.as_ref().filter(|_| write.mode != Mode::Add) else {
        return Ok(());
    };
    let is_in_key = |name: &str| key.list().iter().any(|column| same_name(column, name));
    at.key("key").refuse_if(
        !grouping.keys.iter().all(|group| is_in_key(&group.name)),
        "several groups may share this `key`, and with `merge = \"parallel\"` any of them could be \
         written last; put all of `group_by` in it",
    )
}

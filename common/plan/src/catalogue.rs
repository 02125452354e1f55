//! What a step's databases said when it was compiled.

use std::collections::BTreeMap;

use partwise_base::{Error, Result, error};
use partwise_sql::{Children, ColumnInfo, Database, Table};
use partwise_syntax::Engine;
use serde::{Deserialize, Serialize};

use crate::{Sessions, TypePin};

/// Its JSON is stored, but is asked for anew whenever a run is resumed or the store is migrated.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Catalogue {
    source: Option<Answers>,
    target: Option<Answers>,
    /// One for each `lookup`.
    #[serde(default)]
    lookups: Vec<Answers>,
    /// Whether the source and the target are one database, under any two URLs.
    is_one_database: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Answers {
    engine: Engine,
    /// How the session differs from what the job asks for.
    doubt: Option<String>,
    /// By the name that was asked for.
    tables: BTreeMap<String, Option<Table>>,
    /// The types of each table's columns, by the table's identity.
    types: BTreeMap<String, Vec<(String, String)>>,
    queries: BTreeMap<String, Vec<ColumnInfo>>,
    /// By the identity of their parent.
    #[serde(default)]
    children: BTreeMap<String, Children>,
}

#[derive(Clone, Copy)]
pub enum Side {
    Source,
    Target,
    /// By its place among the step's lookups.
    Lookup(usize),
}

/// Answers the compiler's questions: from the catalogue, or else from a database if it has one.
pub struct Inquiry<'a> {
    catalogue: Catalogue,
    sessions: Option<&'a mut Sessions>,
}

fn not_stored() -> Error {
    error!(
        Permanent,
        "the step was planned by another release of Partwise; run again to go on"
    )
}

impl<'a> Inquiry<'a> {
    pub async fn live(sessions: &'a mut Sessions) -> Result<Self> {
        let nothing_yet = |database: &Database| Answers {
            engine: database.address().engine,
            doubt: database.doubt(),
            tables: BTreeMap::new(),
            types: BTreeMap::new(),
            queries: BTreeMap::new(),
            children: BTreeMap::new(),
        };
        let catalogue = Catalogue {
            source: sessions.source.as_ref().map(nothing_yet),
            target: sessions.target.as_ref().map(nothing_yet),
            lookups: sessions.lookups.iter().map(nothing_yet).collect(),
            is_one_database: sessions.are_one_database().await?,
        };
        Ok(Self {
            catalogue,
            sessions: Some(sessions),
        })
    }

    pub fn stored(catalogue: Catalogue) -> Self {
        Self {
            catalogue,
            sessions: None,
        }
    }

    pub fn finish(self) -> Catalogue {
        self.catalogue
    }

    pub fn has_one_database(&self) -> bool {
        self.catalogue.is_one_database
    }

    pub fn doubt(&mut self, side: Side) -> Result<Option<String>> {
        Ok(self.answers(side)?.doubt.clone())
    }

    /// One of the tables that were asked about, if a crash of their server would empty it.
    pub fn unlogged_table(&mut self, side: Side) -> Option<String> {
        let mut tables = self.answers(side).ok()?.tables.values().flatten();
        Some(tables.find(|table| table.is_unlogged)?.name.clone())
    }

    fn answers(&mut self, side: Side) -> Result<&mut Answers> {
        let answers = match side {
            Side::Source => self.catalogue.source.as_mut(),
            Side::Target => self.catalogue.target.as_mut(),
            Side::Lookup(index) => self.catalogue.lookups.get_mut(index),
        };
        answers.ok_or_else(not_stored)
    }

    /// For a question whose answer the layout keeps. Only planning has a database to ask.
    pub fn database(&mut self, side: Side) -> Result<&mut Database> {
        let sessions = self.sessions.as_mut().ok_or_else(not_stored)?;
        let database = match side {
            Side::Source => sessions.source.as_mut(),
            Side::Target => sessions.target.as_mut(),
            Side::Lookup(index) => sessions.lookups.get_mut(index),
        };
        database.ok_or_else(not_stored)
    }

    pub fn engine(&mut self, side: Side) -> Result<Engine> {
        Ok(self.answers(side)?.engine)
    }

    pub async fn find_table(&mut self, side: Side, name: &str) -> Result<Option<Table>> {
        if let Some(known) = self.answers(side)?.tables.get(name) {
            return Ok(known.clone());
        }
        let found = self.database(side)?.find_table(name).await?;
        self.answers(side)?
            .tables
            .insert(name.into(), found.clone());
        Ok(found)
    }

    pub async fn table(&mut self, side: Side, name: &str) -> Result<Table> {
        match self.find_table(side, name).await? {
            Some(table) => Ok(table),
            None => Err(self.database(side)?.no_such_table(name).await),
        }
    }

    /// A table whose values pass through Partwise, with the pin on its columns' types.
    pub async fn pinned_table(&mut self, side: Side, name: &str) -> Result<(Table, TypePin)> {
        let mut table = self.table(side, name).await?;
        if !self.answers(side)?.types.contains_key(&table.identity) {
            let types = self.database(side)?.column_types(&table).await?;
            self.answers(side)?
                .types
                .insert(table.identity.clone(), types);
            // Asked again, or a change between the two questions would be pinned and not planned
            // for.
            self.answers(side)?.tables.remove(name);
            table = self.table(side, name).await?;
        }
        let types = self.answers(side)?.types.get(&table.identity).cloned();
        let types = types.ok_or_else(|| error!(Transient, "table {name} was replaced just now"))?;
        Ok((
            table.clone(),
            TypePin::Table {
                table: Box::new(table),
                types,
            },
        ))
    }

    pub async fn children(&mut self, side: Side, table: &Table) -> Result<Children> {
        if let Some(known) = self.answers(side)?.children.get(&table.identity) {
            return Ok(known.clone());
        }
        let children = self.database(side)?.children(table).await?;
        let known = &mut self.answers(side)?.children;
        known.insert(table.identity.clone(), children.clone());
        Ok(children)
    }

    pub async fn describe(&mut self, side: Side, query: &str) -> Result<Vec<ColumnInfo>> {
        if let Some(known) = self.answers(side)?.queries.get(query) {
            return Ok(known.clone());
        }
        let columns = self.database(side)?.describe(query).await?;
        self.answers(side)?
            .queries
            .insert(query.into(), columns.clone());
        Ok(columns)
    }
}

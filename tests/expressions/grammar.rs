//! Random expressions that have a type, with no more brackets than PostgreSQL needs.

/// A form's type, how tightly it binds, and its text. In that, `<t7>` stands for an expression of
/// the type `t` that binds at least as tightly as 7, and `<t>` for any.
type Form = (char, u8, &'static str);

/// The types are `b`oolean, `i`nteger, `n`umeric, `f`loat, `t`ext, `d`ate, time`s`tamp, timestampt`z`
/// and inter`v`al. `k` is a small integer.
pub const TYPES: &str = "binftdszv";

/// No form has only constants, since PostgreSQL would compute those even where no row reaches them.
#[rustfmt::skip]
const FORMS: &[Form] = &[
    ('b', 1, "<b1> OR <b2>"), ('b', 2, "<b2> AND <b3>"), ('b', 3, "NOT <b3>"),
    ('b', 4, "<*5> IS NULL"), ('b', 4, "<*5> IS NOT NULL"), ('b', 4, "<b5> IS TRUE"), ('b', 4, "<b5> IS NOT FALSE"),
    ('b', 4, "<*6> IS DISTINCT FROM <*6>"), ('b', 4, "<i6> IS NOT DISTINCT FROM <n6>"),
    ('b', 5, "<*6> = <*6>"), ('b', 5, "<*6> <> <*6>"), ('b', 5, "<*6> < <*6>"), ('b', 5, "<*6> >= <*6>"),
    ('b', 5, "<i6> <= <n6>"), ('b', 5, "<n6> > <f6>"), ('b', 5, "<d6> < <s6>"), ('b', 5, "<s6> >= <z6>"), ('b', 5, "<d6> = <z6>"),
    ('b', 5, "<n6> != 2.50"), ('b', 5, "<i6> > '2'"), ('b', 5, "<d6> >= '2024-03-31'"), ('b', 5, "<z6> < '2024-10-27 02:30'"),
    ('b', 5, "<v6> > INTERVAL '1 month -2 days 3.5 hours'"), ('b', 5, "<t6> = 'a'"),
    ('b', 6, "<*7> BETWEEN <*7> AND <*7>"), ('b', 6, "<i7> NOT BETWEEN -2 AND 2.5"),
    ('b', 6, "<i7> IN (7, 1, -3, 2)"), ('b', 6, "<n7> NOT IN (2.5, 0, NULL)"), ('b', 6, "<t7> IN ('a', t2, '')"),
    ('b', 6, "<t7> LIKE 'a%'"), ('b', 6, "<t7> NOT LIKE '%_b%'"), ('b', 6, "<t7> ILIKE '%B_'"),
    ('b', 6, "<t7> LIKE '%!%%' ESCAPE '!'"), ('b', 6, "<t7> LIKE t2"),
    ('b', 7, "<t7> ~ '^\\d+$'"), ('b', 7, "<t7> !~* '\\yAB'"), ('b', 99, "regexp_like(<t>, 'a.b|^$', 'i')"),
    ('b', 99, "starts_with(<t>, <t>)"), ('b', 99, "CAST(<t> AS boolean)"), ('b', 99, "CAST(<k> AS boolean)"),

    ('i', 8, "<i8> + <i9>"), ('i', 8, "<i8> - <i9>"), ('i', 9, "<i9> * <i10>"), ('i', 9, "<i9> / <i10>"),
    ('i', 9, "<i9> % <i10>"), ('i', 9, "<i9> / -2"), ('i', 8, "3 - <i9>"), ('i', 10, "- <i10>"),
    ('i', 99, "abs(<i>)"), ('i', 99, "mod(<i>, <i>)"), ('i', 99, "CAST(<n> AS bigint)"), ('i', 99, "<f99>::bigint"),
    ('i', 99, "CAST(<t> AS bigint)"), ('i', 99, "<i99>::integer::bigint"), ('i', 99, "<n99>::smallint::bigint"),
    ('i', 99, "<b99>::integer::bigint"), ('i', 99, "length(<t>)::bigint"), ('i', 99, "strpos(<t>, <t>)::bigint"),
    ('i', 99, "position('b' IN <t99>)::bigint"), ('i', 99, "(<d8> - <d9>)::bigint"),

    ('n', 8, "<n8> + <n9>"), ('n', 8, "<n8> - <i9>"), ('n', 9, "<n9> * <n10>"), ('n', 9, "<n9> / <n10>"),
    ('n', 9, "<i9> / <n10>"), ('n', 9, "<n9> / 3"), ('n', 9, "<n9> % <n10>"), ('n', 9, "<i9> * 1.10"), ('n', 8, "<n8> + 1.5e-3"),
    ('n', 10, "- <n10>"), ('n', 99, "abs(<n>)"), ('n', 99, "sign(<n>)"), ('n', 99, "round(<n>)"), ('n', 99, "round(<n>, <k>)"),
    ('n', 99, "round(<i>, <k>)"), ('n', 99, "trunc(<n>, <k>)"), ('n', 99, "trunc(<n>)"), ('n', 99, "ceil(<n>)"), ('n', 99, "floor(<n>)"),
    ('n', 99, "CAST(<n> AS numeric(6, 2))"), ('n', 99, "CAST(<f> AS decimal)"), ('n', 99, "CAST(<t> AS numeric)"),
    ('n', 99, "coalesce(<n>, <i>, 0)"), ('n', 99, "greatest(<i>, <n>)"),
    ('n', 99, "extract(year FROM <d>)"), ('n', 99, "extract(quarter FROM <s>)"), ('n', 99, "extract(month FROM <z>)"),
    ('n', 99, "extract(day FROM <z>)"), ('n', 99, "extract(hour FROM <z>)"), ('n', 99, "extract(minute FROM <s>)"),
    ('n', 99, "extract(second FROM <s>)"), ('n', 99, "extract(epoch FROM <z>)"), ('n', 99, "extract(epoch FROM <d>)"),
    ('n', 99, "extract(dow FROM <d>)"), ('n', 99, "extract(isodow FROM <s>)"), ('n', 99, "extract(doy FROM <d>)"),
    ('n', 99, "extract(week FROM <d>)"), ('n', 99, "extract(isoyear FROM <d>)"), ('n', 99, "extract(epoch FROM <v>)"),
    ('n', 99, "extract(day FROM <v>)"), ('n', 99, "extract(hour FROM <v>)"), ('n', 99, "extract(month FROM <v>)"),

    ('f', 8, "<f8> + <f9>"), ('f', 8, "<f8> - <n9>"), ('f', 9, "<f9> * <f10>"), ('f', 9, "<i9> / <f10>"), ('f', 10, "- <f10>"),
    ('f', 99, "abs(<f>)"), ('f', 99, "round(<f>)"), ('f', 99, "trunc(<f>)"), ('f', 99, "ceiling(<f>)"), ('f', 99, "floor(<f>)"),
    ('f', 99, "sign(<f>)"), ('f', 99, "CAST(<n> AS double precision)"), ('f', 99, "CAST(<t> AS float8)"),

    ('t', 7, "<t7> || <t8>"), ('t', 7, "<t7> || <*8>"), ('t', 7, "<i8> || 'x'"), ('t', 99, "CAST(<*> AS text)"),
    ('t', 99, "CAST(<t> AS varchar(2))"), ('t', 99, "concat(<*>, <t>, <b>)"), ('t', 99, "concat_ws(<t>, <*>, <n>)"),
    ('t', 99, "upper(<t>)"), ('t', 99, "lower(<t>)"), ('t', 99, "trim(<t>)"), ('t', 99, "trim(LEADING 'a ' FROM <t>)"),
    ('t', 99, "rtrim(<t>, <t>)"), ('t', 99, "substr(<t>, <k>)"), ('t', 99, "substring(<t> FROM <k> FOR <k>)"),
    ('t', 99, "left(<t>, <k>)"), ('t', 99, "right(<t>, <k>)"), ('t', 99, "lpad(<t>, <k>)"), ('t', 99, "rpad(<t>, 7, <t>)"),
    ('t', 99, "replace(<t>, <t>, '€')"), ('t', 99, "split_part(<t>, <t>, <k>)"), ('t', 99, "md5(<t>)"),
    ('t', 99, "encode(sha256(CAST(<t> AS bytea)), 'hex')"), ('t', 99, "regexp_substr(<t>, '[0-9.]+')"),
    ('t', 99, "regexp_replace(<t>, '(a)(b?)', '\\2\\&\\1')"), ('t', 99, "regexp_replace(<t>, 'A*', '-', 'gi')"),
    ('t', 99, "to_char(<z>, 'YYYY-MM-DD\"T\"HH24:MI:SS')"), ('t', 99, "to_char(<d>, 'dd.mm.yyyy')"),

    ('d', 8, "<d8> + <k>"), ('d', 8, "<d8> - <k>"), ('d', 99, "CAST(<s> AS date)"), ('d', 99, "<z99>::date"),
    ('d', 99, "make_date(2024, <k>, 30)"), ('d', 99, "to_date(to_char(<d>, 'YYYYMMDD'), 'YYYYMMDD')"),
    ('d', 99, "<s99>::text::date"),
    ('s', 8, "<s8> + <v9>"), ('s', 8, "<d8> - <v9>"), ('s', 8, "<s8> + INTERVAL '1' MONTH"), ('s', 8, "<d8> + INTERVAL '1 year' + <v9>"),
    ('s', 99, "CAST(<z> AS timestamp)"), ('s', 99, "<z99>::text::timestamp"), ('s', 99, "date_trunc('week', <s>)"),
    ('s', 99, "date_trunc('quarter', <s>)"), ('s', 99, "date_trunc('minute', <s>)"), ('s', 99, "coalesce(<d>, <s>)"),
    ('z', 8, "<z8> + <v9>"), ('z', 8, "<z8> - INTERVAL '1 day'"), ('z', 8, "<z8> + '90 minutes'"), ('z', 99, "CAST(<s> AS timestamptz)"),
    ('z', 99, "date_trunc('hour', <z>)"), ('z', 99, "date_trunc('day', <z>)"), ('z', 99, "date_trunc('month', <z>)"),
    ('z', 99, "<z99>::text::timestamptz"), ('z', 99, "to_timestamp(to_char(<s>, 'YYYY MM DD HH24 MI'), 'YYYY MM DD HH24 MI')"),
    ('v', 8, "<s8> - <s9>"), ('v', 8, "<z8> - <s9>"), ('v', 8, "<v8> - <v9>"), ('v', 9, "<k> * INTERVAL '1 week 2 hours'"),
    ('v', 10, "- <v10>"), ('v', 99, "<v99>::text::interval"),

    ('*', 99, "CASE WHEN <b> THEN <*> WHEN <b> THEN <*> ELSE <*> END"), ('*', 99, "CASE <i> WHEN 1 THEN <*> WHEN <i> THEN <*> END"),
    ('*', 99, "coalesce(<*>, <*>)"), ('*', 99, "nullif(<*>, <*>)"), ('*', 99, "least(<*>, <*>, <*>)"),
];

pub struct Grammar {
    pub random: fastrand::Rng,
    /// For each form, whether it has been used.
    used: Vec<bool>,
}

impl Grammar {
    pub fn new(seed: u64) -> Self {
        Self {
            random: fastrand::Rng::with_seed(seed),
            used: vec![false; FORMS.len()],
        }
    }

    pub fn has_used_every_form(&self) -> bool {
        !self.used.contains(&false)
    }

    pub fn any_type(&mut self) -> char {
        char::from(TYPES.as_bytes()[self.random.usize(..TYPES.len())])
    }

    /// Each type has two columns, such as `t1` and `t2`.
    pub fn expression(&mut self, kind: char, binding: u8, depth: u32) -> String {
        if depth == 0 || kind == 'k' {
            return format!("{kind}{}", self.random.u8(1..=2));
        }
        let fits = |at: &usize| [kind, '*'].contains(&FORMS[*at].0);
        let choices: Vec<usize> = (0..FORMS.len()).filter(fits).collect();
        let choice = choices[self.random.usize(..choices.len())];
        self.used[choice] = true;
        let (own_kind, own_binding, mut rest) = FORMS[choice];
        // Every `*` of a form is one type.
        let any = if own_kind == '*' {
            kind
        } else {
            self.any_type()
        };
        let mut text = String::new();
        while let Some((before, kind, binding, after)) = next_slot(rest) {
            let depth = self.random.u32(..depth);
            text += before;
            text += &self.expression(if kind == '*' { any } else { kind }, binding, depth);
            rest = after;
        }
        text += rest;
        if own_binding < binding {
            format!("({text})")
        } else {
            text
        }
    }
}

/// What comes before the next `<t7>`, its type and its binding, and what comes after it.
fn next_slot(text: &str) -> Option<(&str, char, u8, &str)> {
    let is_slot = |&(at, _): &(usize, &str)| !text[at + 1..].starts_with([' ', '=', '>']);
    let (start, _) = text.match_indices('<').find(is_slot)?;
    let (slot, after) = text[start + 1..].split_once('>')?;
    let binding = slot[1..].parse().unwrap_or(0);
    Some((&text[..start], slot.chars().next()?, binding, after))
}

//! Writes the SQL for one step of a query, so that it has one good plan whatever the statistics.

use std::ops::RangeInclusive;

use rheo_core::{
    Comparison, Position,
    store::{Narrowing, Select, StreamRef, Test, narrowing},
};

use crate::{
    call::Call,
    field,
    names::Schema,
    row::{Time, bigint, record_columns, smallint},
};

/// The most rows that it pays to fetch and sort for each step, rather than to walk in order.
pub(crate) const SORTABLE_ROWS: u64 = 20_000;

/// Every column of `rheo.log`, in order.
pub(crate) const LOG_COLUMNS: &str = "sequence, time, recorded_at, bytes_before, bytes, stream, partition, \
    format, id, type, payload, key, correlation, causation, producer, schema, headers";

/// `rheo._field` keeps numbers within this.
const LARGEST_NUMBER: f64 = 1e301;

/// The tests of a query, as SQL for `rheo._select`. Users' text is never part of that SQL: it goes
/// in the arrays `$2` to `$5`.
#[derive(Default)]
pub(crate) struct Plan {
    conditions: Vec<String>,
    order: String,
    /// Whether the rows come from the index on a payload field.
    by_field: bool,
    /// Whether Postgres may sort. If not, it must walk the one index that has the order.
    sort: bool,
    /// Whether some test is left to be tried on row after row, for however long that takes.
    filters: bool,
    /// The most rows that a [walk](Self::walk) looks at, and the tests that it tries on each.
    window: Option<(u32, String)>,
    texts: Vec<String>,
    integers: Vec<i64>,
    times: Vec<Time>,
    floats: Vec<f64>,
}

/// The column and value of an equality, and how few rows it is likely to leave, the fewest first.
fn equality(test: &Test) -> Option<(&'static str, &str, Option<u8>)> {
    Some(match test {
        Test::Id(text) => ("id", text, Some(0)),
        Test::Causation(text) => ("causation", text, Some(1)),
        Test::Correlation(text) => ("correlation", text, Some(2)),
        Test::Key(text) => ("key", text, Some(3)),
        Test::Type(text) => ("type", text, Some(4)),
        Test::Producer(text) => ("producer", text, None),
        Test::Schema(text) => ("schema", text, None),
        _ => return None,
    })
}

/// The equality whose index is likely to leave the fewest rows.
pub(crate) fn driver(select: &Select) -> Option<&Test> {
    let ranked = select.tests.iter().filter_map(|test| Some((equality(test)?.2?, test)));
    ranked.min_by_key(|(rank, _)| *rank).map(|(_, test)| test)
}

/// Whether `test` keeps to few enough positions to sort.
pub(crate) fn is_short_range(test: &Test) -> bool {
    matches!(test, Test::Positions(range) if range.start().partition() == range.end().partition()
        && range.end().sequence().saturating_sub(range.start().sequence()) < SORTABLE_ROWS)
}

/// The equality whose index has the query's order.
fn walked(select: &Select) -> Option<&Test> {
    driver(select).filter(|test| !select.by_position && !matches!(test, Test::Id(_)))
}

/// Whether the index that has the query's order can apply `test`.
fn bounds_walk(select: &Select, test: &Test) -> bool {
    match test {
        Test::Positions(_) => select.by_position,
        Test::From(_) | Test::To(_) => !select.by_position,
        _ => walked(select) == Some(test),
    }
}

impl Plan {
    /// `sorted` is a test whose index leaves few enough rows to fetch them all and sort them.
    pub(crate) fn new(stream: &StreamRef, select: &Select, sorted: Option<&Test>) -> Self {
        let mut plan = Self::default();
        let driver = sorted.or_else(|| driver(select));
        // The driver's condition comes first.
        for test in driver.into_iter().chain(select.tests.iter().filter(|&it| Some(it) != driver)) {
            let condition = plan.test(test, driver);
            plan.conditions.extend(condition);
        }
        plan.sort |= sorted.is_some() || select.tests.iter().any(is_short_range);
        // By position, neither a walk nor a sort can stop early.
        plan.filters |= select.by_position && driver.is_some();
        let key = match driver {
            Some(Test::Key(key)) if !select.by_position => Some(key.as_str()),
            _ => None,
        };
        plan.order(stream, select, key);
        // Were it free to, Postgres would often walk in order instead, betting on an early match or
        // on a short range. Neither the order nor the other conditions can now use an index.
        if sorted.is_some() {
            for condition in plan.conditions.iter_mut().skip(1) {
                *condition = format!("({condition}) IS TRUE");
            }
            plan.order = plan.order.replace("sequence", "sequence + 0");
        }
        plan
    }

    /// The same query as a walk of at most `window` rows of one index, which bounds its time. The
    /// last of them is returned whether it matches or not, so that the next step starts there.
    pub(crate) fn walk(stream: &StreamRef, select: &Select, window: u32) -> Self {
        let mut plan = Self::default();
        let driver = walked(select);
        let mut filters = vec!["true".to_owned()];
        for test in &select.tests {
            let condition = plan.test(test, driver);
            let is_bound = bounds_walk(select, test);
            if is_bound { &mut plan.conditions } else { &mut filters }.extend(condition);
        }
        let key = if let Some(Test::Key(key)) = driver { Some(key.as_str()) } else { None };
        plan.order(stream, select, key);
        Self { sort: false, window: Some((window, filters.join(" AND "))), ..plan }
    }

    /// Whether it would walk an index past any number of rows that do not match.
    pub(crate) fn is_long_walk(&self, select: &Select) -> bool {
        !self.sort && !select.tests.iter().all(|test| bounds_walk(select, test))
    }

    /// Reads a whole range in order of position, and tries every test on each row.
    pub(crate) fn by_position(stream: &StreamRef, select: &Select) -> Self {
        let mut plan = Self::default();
        plan.conditions = select.tests.iter().filter_map(|test| plan.test(test, None)).collect();
        plan.order(stream, select, None);
        plan
    }

    /// A call that answers with one row if more than `rows` pass `test`.
    pub(crate) fn probe(schema: &Schema, stream: &StreamRef, test: &Test, rows: u64) -> Call {
        let mut plan = Self::default();
        // Only the key's own index has this order. A common key would otherwise be sought by any.
        let order = if let Test::Key(_) = test { "ORDER BY time, sequence" } else { "" };
        let test = plan.test(test, Some(test)).unwrap_or_else(|| "true".to_owned());
        let sql = format!("{} AND {test} {order} OFFSET {rows} LIMIT 1", plan.rows());
        plan.call(
            "SELECT FROM rheo._select($1, $2, $3, $4, $5, $6, $7)",
            stream,
            schema.qualify(&sql),
        )
    }

    /// The call that runs the query, and answers with each row's partition and record.
    pub(crate) fn select(self, schema: &Schema, stream: &StreamRef, select: &Select) -> Call {
        let (limit, max_bytes) = (bigint(select.limit), bigint(select.max_bytes));
        let conditions: String =
            self.conditions.iter().map(|test| format!(" AND {test}")).collect();
        let order = &self.order;
        let mut sql = format!("{}{conditions} ORDER BY {order}", self.rows());
        if let Some((window, filters)) = &self.window {
            sql = format!(
                "SELECT {LOG_COLUMNS} FROM (SELECT *, row_number() OVER (ROWS CURRENT ROW) AS n \
                 FROM ({sql} LIMIT {window}) walk) walked WHERE n = {window} OR {filters}"
            );
        }
        sql = format!("{sql} LIMIT {limit}");
        if limit > 1 {
            sql = format!(
                "SELECT (found).* FROM (SELECT found::rheo.log, sum(octet_length(payload)) OVER \
                 (ROWS UNBOUNDED PRECEDING) - octet_length(payload) AS before FROM ({sql}) found) \
                 sized WHERE before = 0 OR before < {max_bytes}"
            );
        }
        // Five minutes by default, in which Postgres can read tens of millions of rows.
        let patience = if self.filters { 30 } else { 1 };
        let statement = concat!(
            "SELECT partition, ",
            record_columns!(),
            " FROM rheo._select($1, $2, $3, $4, $5, $6, $7)"
        );
        self.call(statement, stream, schema.qualify(&sql)).patience(patience)
    }

    /// The start of the SQL, which picks the stream's rows.
    fn rows(&self) -> String {
        let stream = if self.by_field { field::STREAM } else { "stream" };
        format!("SELECT * FROM rheo.log WHERE {stream} = $1")
    }

    fn call(self, statement: &'static str, stream: &StreamRef, sql: String) -> Call {
        Call::read(statement)
            .bind(stream.id.0)
            .bind(sql)
            .bind(self.sort)
            .bind(self.texts)
            .bind(self.integers)
            .bind(self.times)
            .bind(self.floats)
            .bulk()
    }

    /// The condition for `test`. Only that of `driver` can use an index of its own.
    fn test(&mut self, test: &Test, driver: Option<&Test>) -> Option<String> {
        Some(match (test, equality(test)) {
            (_, Some((column, text, _))) if driver == Some(test) => {
                format!("{column} = {}", self.text(text))
            }
            (_, Some((column, text, _))) => {
                self.filters = true;
                // In this form it can use no index, and so cannot draw the planner to a worse one.
                format!("({column} = {}) IS TRUE", self.text(text))
            }
            (Test::KeyLike(pattern), _) => self.prefix("key", pattern.prefix(), driver),
            (Test::TypeLike(pattern), _) => self.prefix("type", pattern.prefix(), driver),
            (Test::From(time), _) => format!("time >= {}", self.time(*time)),
            (Test::To(time), _) => format!("time < {}", self.time(*time)),
            (Test::Positions(range), _) => self.positions(range),
            (Test::Field(comparison), _) if driver == Some(test) => {
                self.by_field = true;
                self.field_test(comparison, &field::expression(comparison.field()))
            }
            (Test::Field(comparison), _) => self.field_filter(comparison),
            _ => return None,
        })
    }

    fn prefix(&mut self, column: &str, prefix: &str, driver: Option<&Test>) -> String {
        self.filters = true;
        if driver.is_some() || prefix.is_empty() {
            return format!("starts_with({column}, {}) IS TRUE", self.text(prefix));
        }
        // Only the statistics can tell a prefix that few rows have from one that most have.
        self.sort = true;
        let like = prefix.replace('\\', "\\\\").replace('%', "\\%").replace('_', "\\_") + "%";
        format!("{column} LIKE {}", self.text(&like))
    }

    fn positions(&mut self, range: &RangeInclusive<Position>) -> String {
        let (first, last) = (*range.start(), *range.end());
        let (low, high) = (self.position(first), self.position(last));
        if first.partition() == last.partition() {
            format!("partition = {} AND sequence BETWEEN {} AND {}", low.0, low.1, high.1)
        } else {
            format!(
                "(partition, sequence) >= ({}, {}) AND (partition, sequence) <= ({}, {})",
                low.0, low.1, high.0, high.1
            )
        }
    }

    /// The test on `place`, a value of `rheo._field`.
    fn field_test(&mut self, comparison: &Comparison, place: &str) -> String {
        let test = match narrowing(comparison) {
            Narrowing::Text(text) => format!("= rheo._text_place({})", self.text(&text)),
            Narrowing::Number { low, high } => format!(
                "BETWEEN {} AND {}",
                self.float(low.max(-LARGEST_NUMBER)),
                self.float(high.min(LARGEST_NUMBER))
            ),
            _ => return format!("{place} IS NOT NULL"),
        };
        format!("({place} {test} OR {place} = 'NaN')")
    }

    /// The test for a field with no index. Parsing is slow, so it comes second: unless something is
    /// escaped, a payload that matches has the wanted text, or else the field's name, in quotes.
    fn field_filter(&mut self, comparison: &Comparison) -> String {
        self.filters = true;
        let quoted = match narrowing(comparison) {
            Narrowing::Text(text) => format!("\"{text}\""),
            _ => format!("\"{}\"", comparison.field().path().last().map_or("", String::as_str)),
        };
        let quoted = self.text(&quoted);
        let test = self.field_test(comparison, "place");
        format!(
            "CASE WHEN position(convert_to({quoted}, 'UTF8') IN payload) > 0 \
             OR position(decode('5c', 'hex') IN payload) > 0 \
             THEN (SELECT {test} FROM {} place) END",
            field::expression(comparison.field())
        )
    }

    /// Sets the order, and starts after the bookmark. `key` is given if its index is to be walked.
    fn order(&mut self, stream: &StreamRef, select: &Select, key: Option<&str>) {
        let (direction, beyond) = if select.descending { (" DESC", "<") } else { ("", ">") };
        let columns: &[&str] = match (select.by_position, key) {
            (true, _) => &["partition", "sequence"],
            (false, Some(_)) => &["time", "sequence"],
            (false, None) => &["time", "partition", "sequence"],
        };
        let order: Vec<_> = columns.iter().map(|column| format!("{column}{direction}")).collect();
        self.order = order.join(", ");

        let Some(after) = select.after else { return };
        let (partition, sequence) = self.position(after.position());
        let time = self.time(after.time().as_microsecond());
        let values = match (select.by_position, key) {
            (true, _) => format!("{partition}, {sequence}"),
            // A bookmark in another partition is before or after all the key's rows of its time.
            (false, Some(key)) => format!(
                "{time}, CASE sign(rheo._hash({}) % {} - {partition}) \
                 WHEN 0 THEN {sequence} WHEN 1 THEN 0 ELSE {} END",
                self.text(key),
                stream.partitions,
                i64::MAX
            ),
            (false, None) => format!("{time}, {partition}, {sequence}"),
        };
        self.conditions.push(format!("({}) {beyond} ({values})", columns.join(", ")));
    }

    fn position(&mut self, position: Position) -> (String, String) {
        self.integers.extend([smallint(position.partition()).into(), bigint(position.sequence())]);
        let count = self.integers.len();
        (format!("$3[{}]::smallint", count - 1), format!("$3[{count}]"))
    }

    fn text(&mut self, text: &str) -> String {
        self.texts.push(text.to_owned());
        format!("$2[{}]", self.texts.len())
    }

    fn time(&mut self, time: i64) -> String {
        self.times.push(Time(time));
        format!("$4[{}]", self.times.len())
    }

    fn float(&mut self, float: f64) -> String {
        self.floats.push(float);
        format!("$5[{}]", self.floats.len())
    }
}

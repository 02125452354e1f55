use super::samples::{text_cell, workbook};
use super::{assert_causes, converted, read, refused};

#[test]
fn cells_are_read_as_a_person_sees_them_or_are_rejected() {
    let number = |digits: &str| format!("<c><v>{digits}</v></c>");
    let date = |days: &str| format!("<c s=\"1\"><v>{days}</v></c>");
    let rows = vec![
        text_cell("Price list"),
        String::new(),
        ["Day", " PRICE ", "note"].map(text_cell).concat(),
        date("45376") + &number("0.30000000000000004") + "<c s=\"2\"><v>1.5</v></c>",
        text_cell("25.03.2024") + &text_cell("1,234.5") + &number("12"),
        date("45376") + "<c t=\"e\"><v>#DIV/0!</v></c>",
        date("45376") + "<c><f>A1*2</f></c>",
        date("45376") + "<c><f>A1*2</f><v>0</v></c>",
        date("45376") + &number("1") + &number("4111111111111110"),
        date("45376.5") + &number("1"),
        number("45376") + &number("1"),
        date("45376") + &text_cell("2.000"),
    ];
    let book = workbook(&[("Notes", vec![text_cell("Nothing here")]), ("Prices", rows)]);
    let columns = "columns = { day = { type = 'date' }, price = { type = 'decimal' }, note = {} }";
    let (rows, causes) = read("a.xlsx", &book, &format!("sheet = 'prices'\n{columns}"));
    assert_eq!(rows, "2024-03-25,0.3,36:00:00\n2024-03-25,1234.5,12\n");
    let words = [
        "#DIV/0!",
        "never been computed",
        "never been computed",
        "only 15 digits",
        "time of day",
        "45376",
        "two meanings",
    ];
    assert_causes(&causes, &words);
    refused("a.xlsx", &book, columns, "check `sheet`");
    refused("a.xlsx", &book, "sheet = 'Price'", "Prices");
    converted("a.xlsx", &book, "").2.says("and not `Prices`");

    let without_header = workbook(&[("Days", vec![date("45376") + &number("1"); 2])]);
    refused("a.xlsx", &without_header, "", "may be no header");
}

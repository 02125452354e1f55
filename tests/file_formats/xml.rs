use super::{assert_causes, converted, read, refused};

const STATEMENTS: &[u8] = b"<?xml version='1.0' encoding='ISO-8859-1'?>
<b:Doc xmlns:b='urn:bank'>
  <b:Stmt><b:Id>S1</b:Id>
    <b:Ntry><b:Amt Ccy='EUR'> 8.850 </b:Amt><b:Note><![CDATA[a<b]]> &amp; &#233;\xe9</b:Note>
      <b:Details><b:Amt>1</b:Amt><b:Id>inner</b:Id></b:Details></b:Ntry>
    <b:Ntry><b:Amt Ccy='EUR'>1</b:Amt><b:Amt Ccy='USD'>2</b:Amt></b:Ntry>
  </b:Stmt>
  <b:Stmt><b:Id>S2</b:Id><!-- <b:Ntry/> --><b:Ntry><b:Amt>7</b:Amt><b:Note/></b:Ntry></b:Stmt>
</b:Doc>";
const COLUMNS: &str = "columns.statement = { from = '../Id' }
columns.amount = { from = 'Amt', type = 'decimal' }
columns.currency = { from = 'Amt/@Ccy' }
columns.note = {}";

#[test]
fn values_are_found_by_local_names_from_the_record_on() {
    let (rows, causes) = read("a.xml", STATEMENTS, &format!("records = 'Ntry'\n{COLUMNS}"));
    assert_eq!(rows, "S1,8.850,EUR,a<b & éé\nS2,7,,\n");
    assert_causes(&causes, &["more than one value"]);
}

#[test]
fn what_would_be_null_by_mistake_is_said() {
    let misnamed = format!("records = 'Ntr'\n{COLUMNS}");
    converted("a.xml", STATEMENTS, &misnamed)
        .2
        .says("no element `Ntr`");
    let late = "<d><s><e><a>1</a></e><id>late</id></s></d>";
    let keys = "records = 'e'\ncolumns = { a = {}, id = { from = '../id' } }";
    refused("a.xml", late, keys, "comes after a record");
    refused("a.xml", "<e><e><a>1</a></e></e>", keys, "inside another");
    refused(
        "a.xml",
        late,
        "records = 'e'\ncolumns.a = { from = 'a[1]' }",
        "XPath",
    );
    assert_causes(&read("a.xml", late, "records = 's'").1, &["has elements"]);
}

#[test]
fn a_record_may_be_its_own_text() {
    let file = "<skus><sku>A1</sku><sku/></skus>";
    for columns in ["", "columns.sku = {}"] {
        let (_, causes) = read("a.xml", file, &format!("records = 'sku'\n{columns}"));
        assert_causes(&causes, &["its own text"]);
    }
    let both = "<r><e id='1'>5</e><e id='2'><a Ccy='EUR'>1</a></e></r>";
    let (rows, causes) = read("a.xml", both, "records = 'e'");
    assert_eq!(rows, "2,EUR,1\n");
    assert_causes(&causes, &["its own text"]);

    let keys = "records = 'sku'\ncolumns.sku = { from = '.' }\nwhere = 'sku IS NOT NULL'";
    assert_eq!(read("a.xml", file, keys).0, "A1\n");

    let declared = format!("<?xml version='1.0' encoding='UTF-8'?>{file}");
    let (.., outcome) = converted("a.xml", declared, &format!("{keys}\nencoding = 'cp949'"));
    outcome.says("it declares UTF-8");
}

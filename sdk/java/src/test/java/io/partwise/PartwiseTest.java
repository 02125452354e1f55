package io.partwise;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.math.BigDecimal;
import java.time.Instant;
import java.time.LocalDate;
import java.time.LocalDateTime;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.springframework.batch.infrastructure.item.ItemProcessor;

class PartwiseTest {
  record Order(long orderId, BigDecimal total) {}

  record Line(long orderId, BigDecimal netVat) {}

  record Moments(LocalDate day, LocalDateTime local, Instant exact) {}

  /** Its id has no setter, and its tax no column. */
  public static class Invoice {
    private long orderId;
    private BigDecimal total;
    private BigDecimal taxAmount;

    public long getOrderId() {
      return orderId;
    }

    public void setTotal(BigDecimal total) {
      this.total = total;
    }

    public BigDecimal getTaxAmount() {
      return taxAmount;
    }
  }

  /** As JPA and Lombok have them: a field without a getter, and one named as its getter. */
  public static class Ticket {
    private String status;
    private boolean isPaid;

    public boolean isPaid() {
      return isPaid;
    }

    Ticket close() {
      status = "CLOSED";
      isPaid = true;
      return this;
    }
  }

  public static class Reopened extends Ticket {
    private String status;
  }

  record Weight(float grams) {}

  record Narrow(float single, double wide, LocalDateTime local, Instant exact) {}

  private static final String ORDERS = "order_id:integer total:decimal";

  /** The request for one batch, whose rows have ids from 1. Apostrophes stand for quotes. */
  private static String batch(String columns, String... rows) {
    String described =
        Stream.of(columns.split(" "))
            .map(column -> "{'name':'%s','type':'%s'}".formatted((Object[]) column.split(":")))
            .collect(Collectors.joining(","));
    StringBuilder request = new StringBuilder();
    request.append(
        "{'protocol':1,'batch':7,'rows':%d,'columns':[%s],".formatted(rows.length, described));
    request.append("'params':{'a':[1]},'timezone':'Europe/Berlin'}\n");
    for (int index = 0; index < rows.length; index++) {
      request.append("{'id':%d,'row':{%s}}\n".formatted(index + 1, rows[index]));
    }
    return request.toString();
  }

  private static String orders(String... totals) {
    return batch(
        ORDERS, Stream.of(totals).map("'order_id':5,'total':"::concat).toArray(String[]::new));
  }

  private static List<String> answers(Partwise<?> program, String request) throws IOException {
    ByteArrayOutputStream output = new ByteArrayOutputStream();
    program.serve(new ByteArrayInputStream(request.replace('\'', '"').getBytes(UTF_8)), output);
    return output.toString(UTF_8).replace('"', '\'').lines().toList();
  }

  @Test
  void anItemProcessorChangesFiltersAndRejects() throws IOException {
    ItemProcessor<Order, Line> processor =
        order ->
            switch (order.total().signum()) {
              case -1 -> throw new NumberFormatException("negative");
              case 0 -> null;
              default -> new Line(order.orderId(), order.total().movePointLeft(8));
            };
    Partwise<Order> program =
        Partwise.processor(Order.class, processor::process)
            .rejectOn(IllegalArgumentException.class);
    assertEquals(
        List.of(
            "{'id':1,'rows':[{'order_id':5,'net_vat':0.0000000110}]}",
            "{'id':2,'rows':[]}",
            "{'id':3,'error':'java.lang.NumberFormatException: negative'}",
            "{'done':7}"),
        answers(program, orders("'1.10'", "'0'", "'-1'")));
  }

  @Test
  void anExceptionThatIsNotNamedEndsTheProgramAndNamesItsRow() throws IOException {
    Partwise<Order> program =
        Partwise.processor(Order.class, order -> new Line(1, BigDecimal.ONE.divide(order.total())));
    List<String> answers = answers(program, orders("'1'", "'0'", "'1'"));
    assertEquals(2, answers.size());
    assertTrue(answers.get(1).startsWith("{'id':2,'fatal':'java.lang.ArithmeticException"));
  }

  @Test
  void beansAreFilledThroughSettersAndFields() throws IOException {
    Partwise<Invoice> program =
        Partwise.processor(
            Invoice.class,
            invoice -> {
              invoice.taxAmount = invoice.total.multiply(new BigDecimal("0.1"));
              return List.of(invoice, Map.of("note", "x"));
            });
    assertEquals(
        "{'id':1,'rows':[{'order_id':5,'total':2.50,'tax_amount':0.250},{'note':'x'}]}",
        answers(program, orders("'2.50'")).get(0));
  }

  @Test
  void valuesThatWouldChangeRejectTheirRows() throws IOException {
    String request =
        batch(ORDERS, "'order_id':1.5,'total':null", "'order_id':null", "'order_id':2");
    assertEquals(
        List.of(
            "{'id':1,'error':'order_id is \\'1.5\\', which is no long'}",
            "{'id':2,'error':'order_id is NULL, which a long cannot hold'}",
            "{'id':3,'rows':[{'order_id':2,'total':null}]}",
            "{'done':7}"),
        answers(Partwise.processor(Order.class, order -> order), request));
  }

  @Test
  void timesAreOnTheJobsClocks() throws IOException {
    String request =
        batch(
            "day:date local:timestamp exact:timestamp",
            "'day':'2024-02-29','local':'2024-07-01T10:00:00+00:00','exact':'2024-01-01"
                + " 12:00:00.5'",
            "'day':'2024-02-29T01:00:00'",
            "'day':'2024-02-30'",
            "'day':'infinity'");
    List<String> answers = answers(Partwise.processor(Moments.class, it -> it), request);
    assertEquals(
        "{'id':1,'rows':[{'day':'2024-02-29','local':'2024-07-01 12:00:00',"
            + "'exact':'2024-01-01 11:00:00.500+00:00'}]}",
        answers.get(0));
    assertEquals(3, answers.stream().filter(it -> it.contains("which is no LocalDate")).count());
  }

  @Test
  void fieldsThatWereFilledAreWrittenBack() throws IOException {
    String request = batch("status:text is_paid:boolean", "'status':'OPEN','is_paid':false");
    assertEquals(
        "{'id':1,'rows':[{'status':'CLOSED','is_paid':true}]}",
        answers(Partwise.processor(Ticket.class, Ticket::close), request).get(0));
  }

  @Test
  void hiddenFieldsAreWrittenOnce() throws IOException {
    String request = batch("status:text is_paid:boolean", "'status':'OPEN','is_paid':false");
    assertEquals(
        "{'id':1,'rows':[{'status':'OPEN','is_paid':false}]}",
        answers(Partwise.processor(Reopened.class, it -> it), request).get(0));
  }

  @Test
  void singleFloatsFitThoughTheyComeAsDoubles() throws IOException {
    String request = batch("grams:float", "'grams':0.10000000149011612", "'grams':0.1234567891");
    List<String> answers = answers(Partwise.processor(Weight.class, it -> it), request);
    assertEquals("{'id':1,'rows':[{'grams':0.1}]}", answers.get(0));
    assertTrue(answers.get(1).contains("no float"), answers.get(1));
  }

  @Test
  void valuesThatWouldComeBackChangedRejectTheirRows() throws IOException {
    String floats = "'single':'0.10','wide':'0.10',";
    String request =
        batch(
            "single:decimal wide:decimal local:timestamp exact:timestamp",
            floats + "'local':'2024-10-27T00:30:00+00:00','exact':'2024-03-31T01:30:00'",
            "'single':'1234567.89'",
            "'single':'1','wide':'12345678901234567.89'",
            floats + "'local':'2024-10-27T01:30:00+00:00'",
            floats + "'exact':'2024-03-31T02:30:00'");
    List<String> answers = answers(Partwise.processor(Narrow.class, it -> it), request);
    List<String> parts = List.of("'rows'", "no float", "no double", "time twice", "clocks skip");
    for (int row = 0; row < parts.size(); row++) {
      assertTrue(answers.get(row).contains(parts.get(row)), answers.get(row));
    }
  }

  @Test
  void mapsHaveEachColumnsOwnType() throws IOException {
    String request =
        batch("a:bytes b:float c:boolean d:text", "'a':'\\\\x00ff','b':'NaN','c':true,'d':'é\\n'");
    assertEquals(
        "{'id':1,'rows':[{'a':{'$bytes':'00ff'},'b':'NaN','c':true,'d':'é\\n'}]}",
        answers(Partwise.processor(Map.class, row -> row), request).get(0));
  }

  @Test
  void batchProcessorsAnswerEachItemInOrder() throws IOException {
    Partwise<Order> program =
        Partwise.batchProcessor(
            Order.class,
            orders -> {
              List<Object> results = new ArrayList<>();
              results.add(new Line(orders.size(), null));
              results.add(new Exception("no"));
              return results;
            });
    assertEquals(
        List.of(
            "{'id':1,'error':'total is \\'x\\', which is no BigDecimal'}",
            "{'id':2,'rows':[{'order_id':2,'net_vat':null}]}",
            "{'id':3,'error':'java.lang.Exception: no'}",
            "{'done':7}"),
        answers(program, orders("'x'", "'1'", "'2'")));
    assertTrue(answers(program, orders("'1'")).get(0).contains("2 results for 1 items"));
  }

  @Test
  void whatCannotBeMappedIsFatalAndLeavesNoHalfLine() throws IOException {
    assertTrue(
        answers(Partwise.processor(Line.class, it -> it), orders("'1'"))
            .get(0)
            .contains("no column fills Line.netVat; the columns are [order_id, total]"));
    assertEquals(
        List.of(
            "{'id':1,'fatal':'java.lang.IllegalArgumentException: a is a java.lang.Object, "
                + "which is no value for a column'}"),
        answers(Partwise.processor(Order.class, it -> Map.of("a", new Object())), orders("'1'")));
    String later = orders("'1'").replace("'protocol':1", "'protocol':2");
    assertTrue(
        answers(Partwise.processor(Order.class, it -> it), later).get(0).contains("upgrade"));
  }
}

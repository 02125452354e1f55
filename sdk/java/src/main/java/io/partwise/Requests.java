package io.partwise;

import com.fasterxml.jackson.core.JsonFactory;
import com.fasterxml.jackson.core.JsonParser;
import com.fasterxml.jackson.core.JsonToken;
import java.io.EOFException;
import java.io.IOException;
import java.io.InputStream;
import java.time.ZoneId;
import java.util.ArrayList;
import java.util.List;

/** Reads the batches that Partwise sends. Fields that it does not know are passed over. */
final class Requests {
  private static final int PROTOCOL = 1;

  private final JsonParser json;

  Requests(InputStream input) throws IOException {
    json = new JsonFactory().createParser(input);
  }

  /** Null when there is no more. */
  Batch next() throws IOException {
    if (json.nextToken() == null) {
      return null;
    }
    long number = 0;
    int count = 0;
    ZoneId zone = null;
    List<Batch.Column> columns = List.of();
    for (String field = nextField(); field != null; field = nextField()) {
      switch (field) {
        case "protocol" -> checkProtocol(json.getIntValue());
        case "batch" -> number = json.getLongValue();
        case "rows" -> count = json.getIntValue();
        case "timezone" -> zone = ZoneId.of(json.getText());
        case "columns" -> columns = columns();
        default -> json.skipChildren();
      }
    }
    List<Batch.Row> rows = new ArrayList<>(count);
    while (rows.size() < count) {
      rows.add(row(columns));
    }
    return new Batch(number, columns, zone, rows);
  }

  private static void checkProtocol(int version) throws IOException {
    if (version != PROTOCOL) {
      throw new IOException("Partwise speaks protocol " + version + "; upgrade partwise-sdk");
    }
  }

  /** The name of an object's next field, with the parser on its value; null at the object's end. */
  private String nextField() throws IOException {
    String name = json.nextFieldName();
    if (name != null) {
      json.nextToken();
    }
    return name;
  }

  private List<Batch.Column> columns() throws IOException {
    List<Batch.Column> columns = new ArrayList<>();
    while (json.nextToken() == JsonToken.START_OBJECT) {
      String name = null;
      String type = null;
      for (String field = nextField(); field != null; field = nextField()) {
        switch (field) {
          case "name" -> name = json.getText();
          case "type" -> type = json.getText();
          default -> json.skipChildren();
        }
      }
      columns.add(new Batch.Column(name, type));
    }
    return columns;
  }

  private Batch.Row row(List<Batch.Column> columns) throws IOException {
    if (json.nextToken() == null) {
      throw new EOFException("Partwise has stopped in the middle of a batch");
    }
    long id = 0;
    String[] values = new String[columns.size()];
    for (String field = nextField(); field != null; field = nextField()) {
      switch (field) {
        case "id" -> id = json.getLongValue();
        case "row" -> readValues(columns, values);
        default -> json.skipChildren();
      }
    }
    return new Batch.Row(id, values);
  }

  /** They come in the order of the columns, but an earlier program may have left some out. */
  private void readValues(List<Batch.Column> columns, String[] values) throws IOException {
    int place = 0;
    for (String name = nextField(); name != null; name = nextField()) {
      while (!columns.get(place).name().equals(name)) {
        place++;
      }
      values[place] = json.currentToken() == JsonToken.VALUE_NULL ? null : json.getText();
    }
  }
}

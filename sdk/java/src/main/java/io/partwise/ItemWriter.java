package io.partwise;

import com.fasterxml.jackson.core.JsonGenerator;
import com.fasterxml.jackson.core.io.SerializedString;
import java.io.IOException;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;

/** Makes rows of items. */
final class ItemWriter {
  private record Target(SerializedString column, Property property) {}

  private final Map<Class<?>, List<Target>> targets = new HashMap<>();
  private List<Batch.Column> columns = List.of();

  void expect(List<Batch.Column> given) {
    if (!given.equals(columns)) {
      columns = given;
      targets.clear();
    }
  }

  /** That of the column which it came from, or else its own in snake case. */
  private String columnName(String property) {
    int place = Batch.find(columns, property);
    if (place >= 0) {
      return columns.get(place).name();
    }
    String wordStart = "(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])";
    return property.replaceAll(wordStart, "_").toLowerCase(Locale.ROOT);
  }

  private List<Target> targetsOf(Class<?> type) {
    List<Target> found = new ArrayList<>();
    boolean isJavasOwn = type.isArray() || type.isEnum() || type.getName().startsWith("java.");
    for (Property property : isJavasOwn ? List.<Property>of() : Property.readable(type, columns)) {
      found.add(new Target(new SerializedString(columnName(property.name())), property));
    }
    if (found.isEmpty()) {
      throw new IllegalArgumentException(
          "a " + type.getName() + " is no row; return a record, a bean with getters, or a Map");
    }
    return found;
  }

  /** Null gives no row. */
  void write(Object item, JsonGenerator json) throws IOException, ReflectiveOperationException {
    if (item == null) {
      return;
    }
    json.writeStartObject();
    if (item instanceof Map<?, ?> map) {
      for (Map.Entry<?, ?> entry : map.entrySet()) {
        json.writeFieldName(entry.getKey().toString());
        Values.write(entry.getValue(), json);
      }
    } else {
      for (Target target : targets.computeIfAbsent(item.getClass(), this::targetsOf)) {
        json.writeFieldName(target.column());
        Values.write(target.property().get(item), json);
      }
    }
    json.writeEndObject();
  }
}

package io.partwise;

import java.lang.reflect.Constructor;
import java.lang.reflect.InvocationTargetException;
import java.time.DateTimeException;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Function;

/** Makes items of rows. */
final class ItemReader<I> {
  /** A column, by its place, and how its text becomes a value of a type. */
  private record Source(int place, String name, Class<?> type, Function<String, Object> parse) {
    Object valueIn(Batch.Row row) throws UnfitValue {
      String text = row.values()[place];
      if (text == null && type.isPrimitive()) {
        throw new UnfitValue(name + " is NULL, which a " + type + " cannot hold");
      }
      try {
        return text == null ? null : parse.apply(text);
      } catch (RuntimeException cause) {
        String why = cause instanceof DateTimeException ? ": " + cause.getMessage() : "";
        throw new UnfitValue(
            name + " is \"" + text + "\", which is no " + type.getSimpleName() + why);
      }
    }
  }

  private final Class<I> type;
  private Constructor<I> constructor;
  private List<Batch.Column> columns;
  private final List<Source> sources = new ArrayList<>();

  /** For a bean, the property that each source fills. */
  private final List<Property> filled = new ArrayList<>();

  ItemReader(Class<I> type) {
    this.type = type;
  }

  private void addSource(Batch batch, int place, Class<?> wanted) {
    Batch.Column column = columns.get(place);
    sources.add(
        new Source(place, column.name(), wanted, Values.parser(wanted, column, batch.zone())));
  }

  /** Matches a batch's columns to the item's properties, unless they are those of the last. */
  void expect(Batch batch) {
    if (batch.columns().equals(columns)) {
      return;
    }
    columns = batch.columns();
    sources.clear();
    filled.clear();
    if (type == Map.class) {
      for (int place = 0; place < columns.size(); place++) {
        addSource(batch, place, Object.class);
      }
    } else if (type.isRecord()) {
      expectRecord(batch);
    } else {
      expectBean(batch);
    }
  }

  private void expectRecord(Batch batch) {
    List<Property> components = Property.readable(type, columns);
    for (Property component : components) {
      int place = Batch.find(columns, component.name());
      if (place < 0) {
        throw new IllegalArgumentException(
            "no column fills " + type.getSimpleName() + "." + component.name() + "; " + known());
      }
      addSource(batch, place, component.type());
    }
    findConstructor(components.stream().map(Property::type).toArray(Class<?>[]::new));
  }

  private void expectBean(Batch batch) {
    findConstructor();
    for (Property property : Property.writable(type)) {
      int place = Batch.find(columns, property.name());
      if (place < 0) {
        System.err.println("no column fills " + type.getSimpleName() + "." + property.name());
      } else {
        addSource(batch, place, property.type());
        filled.add(property);
      }
    }
    if (filled.isEmpty()) {
      throw new IllegalArgumentException("no column fits " + type.getSimpleName() + "; " + known());
    }
  }

  private String known() {
    return "the columns are " + columns.stream().map(Batch.Column::name).toList();
  }

  private void findConstructor(Class<?>... parameters) {
    try {
      constructor = type.getDeclaredConstructor(parameters);
      constructor.setAccessible(true);
    } catch (NoSuchMethodException missing) {
      throw new IllegalArgumentException(
          type.getName() + " must be a record, or have a constructor without arguments");
    }
  }

  /** What a constructor or a setter throws is thrown as it is, so that it can reject the row. */
  I read(Batch.Row row) throws Exception {
    Object[] values = new Object[sources.size()];
    for (int index = 0; index < values.length; index++) {
      values[index] = sources.get(index).valueIn(row);
    }
    try {
      return itemOf(values);
    } catch (InvocationTargetException wrapper) {
      throw wrapper.getCause() instanceof Exception cause ? cause : wrapper;
    }
  }

  private I itemOf(Object[] values) throws ReflectiveOperationException {
    if (type == Map.class) {
      Map<String, Object> map = new LinkedHashMap<>();
      for (int index = 0; index < values.length; index++) {
        map.put(sources.get(index).name(), values[index]);
      }
      return type.cast(map);
    }
    if (filled.isEmpty()) {
      return constructor.newInstance(values);
    }
    I bean = constructor.newInstance();
    for (int index = 0; index < values.length; index++) {
      filled.get(index).set(bean, values[index]);
    }
    return bean;
  }
}

package io.partwise;

import java.lang.reflect.Field;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Member;
import java.lang.reflect.Method;
import java.lang.reflect.Modifier;
import java.lang.reflect.RecordComponent;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;

/** A record's component, or a bean's property, with the method or field that reaches it. */
record Property(String name, Class<?> type, Member member) {
  private static Property of(String name, Class<?> type, Method method) {
    method.setAccessible(true);
    return new Property(name, type, method);
  }

  private static Property of(Field field) {
    field.setAccessible(true);
    return new Property(field.getName(), field.getType(), field);
  }

  /** The name after a prefix such as {@code get}, or null if the method has none. */
  private static String after(String prefix, Method method) {
    String name = method.getName();
    boolean isOwn = method.getDeclaringClass() != Object.class && !method.isBridge();
    if (!isOwn || Modifier.isStatic(method.getModifiers()) || !name.startsWith(prefix)) {
      return null;
    }
    String rest = name.substring(prefix.length());
    return rest.isEmpty() || Character.isLowerCase(rest.charAt(0)) ? null : rest;
  }

  /** Those of its superclasses too, unless a subclass has one of the same name. */
  private static List<Field> fields(Class<?> type) {
    List<Field> fields = new ArrayList<>();
    for (Class<?> level = type; level != Object.class; level = level.getSuperclass()) {
      for (Field field : level.getDeclaredFields()) {
        boolean isHidden = fields.stream().anyMatch(it -> it.getName().equals(field.getName()));
        if (!Modifier.isStatic(field.getModifiers()) && !field.isSynthetic() && !isHidden) {
          fields.add(field);
        }
      }
    }
    return fields;
  }

  /**
   * A record's components. Or else a bean's getters, its public fields, and the fields without a
   * getter that are named as one of the columns, in the order of the fields.
   */
  static List<Property> readable(Class<?> type, List<Batch.Column> columns) {
    List<Property> properties = new ArrayList<>();
    if (type.isRecord()) {
      for (RecordComponent component : type.getRecordComponents()) {
        properties.add(of(component.getName(), component.getType(), component.getAccessor()));
      }
      return properties;
    }
    Map<String, Property> getters = new TreeMap<>();
    for (Method method : type.getMethods()) {
      boolean givesTruth = method.getReturnType() == boolean.class;
      String name = after(givesTruth && after("is", method) != null ? "is" : "get", method);
      if (name != null && method.getParameterCount() == 0) {
        getters.put(Batch.bare(name), of(name, method.getReturnType(), method));
      }
    }
    for (Field field : fields(type)) {
      Property getter = getters.remove(Batch.bare(field.getName()));
      if (getter != null) {
        properties.add(getter);
      } else if (Batch.find(columns, field.getName()) >= 0) {
        properties.add(of(field));
        // The getter of a field isPaid is isPaid(), which would give a second column, paid.
        getters
            .values()
            .removeIf(
                it ->
                    it.member().getName().equals(field.getName())
                        && Batch.find(columns, it.name()) < 0);
      } else if (Modifier.isPublic(field.getModifiers())) {
        properties.add(of(field));
      }
    }
    properties.addAll(getters.values());
    return properties;
  }

  /** A bean's setters, and its fields that have none, as an entity's id often has not. */
  static List<Property> writable(Class<?> type) {
    Map<String, Property> properties = new LinkedHashMap<>();
    for (Field field : fields(type)) {
      properties.putIfAbsent(Batch.bare(field.getName()), of(field));
    }
    for (Method method : type.getMethods()) {
      String name = after("set", method);
      if (name == null || method.getParameterCount() != 1) {
        continue;
      }
      // Of several setters, the one that takes the field's own type is meant.
      Class<?> taken = method.getParameterTypes()[0];
      Property known = properties.get(Batch.bare(name));
      if (known == null || known.member() instanceof Field || hasField(type, name, taken)) {
        properties.put(Batch.bare(name), of(name, taken, method));
      }
    }
    return List.copyOf(properties.values());
  }

  private static boolean hasField(Class<?> type, String name, Class<?> fieldType) {
    return fields(type).stream()
        .anyMatch(it -> it.getType() == fieldType && it.getName().equalsIgnoreCase(name));
  }

  Object get(Object item) throws ReflectiveOperationException {
    return member instanceof Method getter ? getter.invoke(item) : ((Field) member).get(item);
  }

  void set(Object item, Object value) throws IllegalAccessException, InvocationTargetException {
    if (member instanceof Method setter) {
      setter.invoke(item, value);
    } else {
      ((Field) member).set(item, value);
    }
  }
}
